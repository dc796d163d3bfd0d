"""Random whole programs, on which every engine must agree. To run many: `python -m tests.random_programs 0 1000`."""
