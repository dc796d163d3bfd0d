"""The CUDA device: kernels as PTX, run through CuPy. Only `device` imports CuPy, and only to run something."""
