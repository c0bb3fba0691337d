PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test checks lint pytest test-large bench

demo: .venv/installed
	$(BIN)/amnesic run --config demo

test: .venv/installed .venv-sweeps/installed
	$(MAKE) -j 2 pytest checks

checks: lint
	$(MAKE) docs

docs: .venv/installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/installed .venv-sweeps/installed
	$(BIN)/pytest -q -n 2 --dist worksteal

test-large: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[notebooks]'
	$(BIN)/pytest -q -m large

bench: .venv/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# W&B's sweep schema and search need an older numpy than the rest.
.venv-sweeps/installed:
	$(PYTHON) -m venv .venv-sweeps
	.venv-sweeps/bin/python -m pip install --quiet sweeps==0.3.0
	touch $@
