PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile
OLDEST ?= .venv-oldest

.PHONY: demo test test-all test-oldest lint bench

demo: .venv/base.stamp
	$(BIN)/rung demo

test: .venv/dev.stamp
	OMP_NUM_THREADS=1 $(BIN)/python -m $(PYTEST) -m "not slow"

test-all: test
	OMP_NUM_THREADS=1 $(BIN)/python -m $(PYTEST) -m slow

test-oldest: $(OLDEST)/dev.stamp
	OMP_NUM_THREADS=1 $(OLDEST)/bin/python -m $(PYTEST)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.stamp

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/%.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

# Each lower bound of pyproject.toml becomes a pin, so bounds that contradict each other fail here.
$(OLDEST)/dev.stamp: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	grep -oE '"[a-z][^" ]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' >$(OLDEST)/pins.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/pins.txt --editable ".[dev]"
	touch $@
