PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.base
	$(BIN)/vedette demo

# Hundreds of tests start the command, and would each compile it if no bytecode could be kept.
# Files go out in their own order: by number of tests, the longest would start last and run alone.
# Three workers keep two cores busy while tests of the sensor wait.
test: lint
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ONLY="packets detect"` runs some of the files in benchmarks/.
bench: .venv/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m benchmarks $(ONLY)

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.test .venv/.bench: .venv/.%: .venv/.base
	$(BIN)/pip install --quiet -e '.[$*]'
	touch $@
