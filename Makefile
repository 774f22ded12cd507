PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint check chaos bench
.PHONY: bench-reliability bench-tenants bench-features bench-faktory bench-admin

demo: .venv/.installed
	$(BIN)/fairkiq demo

test: .venv/.installed
	$(BIN)/pytest --numprocesses 3

lint: .venv/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

chaos: .venv/.installed
	PYTHONPATH=tests $(BIN)/python -m chaos

bench: .venv/.installed
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.costs

bench-reliability: .venv/.installed
	$(BIN)/python -m benchmarks.reliability

bench-tenants: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.tenants

bench-features: .venv/.installed
	$(BIN)/python -m benchmarks.features

bench-admin: .venv/.installed
	$(BIN)/python -m benchmarks.admin

bench-faktory: .venv/.installed
	$(BIN)/python -m benchmarks.faktory

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
