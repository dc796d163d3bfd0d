PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench test-gpu bench-gpu

demo: .venv/.base
	$(BIN)/graphlang check samples/embed.graph
	$(BIN)/graphlang rewrite samples/embed.graph
	$(BIN)/graphlang run samples/embed.graph --random --dim B=2 --dim T=3

test: .venv/.test
	$(BIN)/pytest -q -n auto

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py --rounds 3
	$(BIN)/python benchmarks/loops.py

test-gpu: .venv/.test .venv/.cuda
	GRAPHLANG_TEST_DEVICE=cuda $(BIN)/pytest -q

bench-gpu: .venv/.cuda
	$(BIN)/pip install -q torch "jax[cuda12]"
	$(BIN)/python benchmarks/run.py --device cuda --rounds 3
	$(BIN)/python benchmarks/gpu_bandwidth.py

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.test .venv/.bench .venv/.cuda: .venv/.%: .venv/.base
	$(BIN)/pip install -q -e ".[$*]"
	@touch $@
