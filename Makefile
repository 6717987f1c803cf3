# Each target does its own set-up, in .venv. It needs Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --quiet
SOURCES = $(shell find api domain projections scheduler adapters -type f -not -path '*/__pycache__/*' | sort)

.PHONY: demo test lint format bench bench-scale chaos link FORCE

demo: $(VENV)/linked
	@$(BIN)/rerun-ledger demo

test: $(VENV)/tools $(VENV)/linked
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(VENV)/tools $(VENV)/linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p rerun_ledger
	$(BIN)/lint-imports

format: $(VENV)/tools
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

# Benchmarks share the tests' throw-away servers. The peers have an environment of their own.
# `make bench ARGS='service lone --only far'` runs some of them; ARGS=--help lists the shapes.
bench: $(VENV)/tools $(VENV)/linked .venv-peers/installed
	PYTHONPATH=tests $(BIN)/python -m benchmarks.compare $(ARGS)

bench-scale: $(VENV)/tools $(VENV)/linked
	PYTHONPATH=tests $(BIN)/python -m benchmarks.scale $(ARGS)

chaos: $(VENV)/tools $(VENV)/linked
	PYTHONPATH=tests $(BIN)/python -m benchmarks.chaos $(ARGS)

link: $(VENV)/linked

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'

$(VENV)/tools: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV)"
	@$(INSTALL) --group dev --editable '.[all]' --config-settings editable_mode=strict
	@touch $@

# The package is installed as a tree of links, which is remade when the list of files changes.
$(VENV)/sources: FORCE | $(BIN)/python
	@echo $(SOURCES) | cmp -s - $@ || echo $(SOURCES) > $@

$(VENV)/linked: pyproject.toml $(VENV)/sources
	@echo "Installing into $(VENV)"
	@$(INSTALL) --editable . --config-settings editable_mode=strict
	@touch $@
