# Each target does its own set-up, in .venv. It needs Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --quiet
SOURCES = $(shell find api domain projections scheduler adapters -type f -not -path '*/__pycache__/*' | sort)

.PHONY: demo test lint format bench link FORCE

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

link: $(VENV)/linked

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
