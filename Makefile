# Each target does its own set-up, in .venv. It needs Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --quiet
SOURCES = $(shell find api domain projections scheduler adapters -type f -not -path '*/__pycache__/*' | sort)

# Between them, these use every dependency and every extra.
QUICK_TESTS = \
	tests/cli/test_plumbing.py tests/cli/test_reading.py \
	tests/django_app/test_users_tests.py::test_pytest_django \
	tests/django_app/test_real_ledger.py::test_starts_and_signals_follow_djangos_transactions \
	tests/embedding/test_sent_alerts.py::test_users_text_stays_text_in_mail_and_chat \
	tests/embedding/test_sent_alerts.py::test_no_secret_is_stored_or_logged \
	tests/embedding/test_engine.py tests/embedding/test_host_transaction.py tests/embedding/test_telemetry.py \
	tests/embedding/test_celery.py::test_celery_workers_run_attempts_and_their_reruns_and_stop_cleanly \
	tests/encryption/test_with_keys.py tests/files/test_policy_files.py tests/kit/test_for_users.py \
	tests/rules/test_schedules.py tests/rules/test_values.py tests/store/test_recorder.py \
	tests/store/test_connections.py tests/store/test_host_settings.py \
	tests/steps/test_event_loops.py tests/steps/test_failures.py tests/steps/test_isolation.py \
	tests/steps/test_masking.py tests/values \
	tests/web/test_api.py tests/web/test_pages.py tests/web/test_serving.py
UV := $(BIN)/uv --quiet
UV_LOWEST := $(UV) pip compile --python .venv-lowest --resolution lowest-direct pyproject.toml
UV_INSTALL := $(UV) pip install --group quick --editable '.[all]' --config-settings-package rerun-ledger:editable_mode=strict

.PHONY: demo test test-lowest test-newest lint format bench bench-scale chaos link FORCE

demo: $(VENV)/linked
	@$(BIN)/rerun-ledger demo

test: $(VENV)/tools $(VENV)/linked
	$(BIN)/pytest -n 2 $(ARGS)

# The quick tests, with each dependency at the lowest version that pyproject.toml allows.
# FastAPI needs a later OpenTelemetry than the otel extra does, so that extra is then tested without the web one.
test-lowest: $(VENV)/tools
	$(UV) venv --clear --python $(BIN)/python .venv-lowest
	$(UV_LOWEST) --all-extras --output-file .venv-lowest/all.txt
	$(UV_INSTALL) --python .venv-lowest --constraints .venv-lowest/all.txt
	.venv-lowest/bin/pytest -n 2 $(QUICK_TESTS) $(ARGS)
	$(UV_LOWEST) --extra otel --output-file .venv-lowest/otel.txt
	$(UV) pip install --python .venv-lowest --constraints .venv-lowest/otel.txt opentelemetry-api opentelemetry-sdk
	.venv-lowest/bin/pytest tests/embedding/test_telemetry.py $(ARGS)

# The quick tests on the newest Python to be had, or on NEWEST=python3.12.
test-newest: $(VENV)/tools
	python="$(or $(NEWEST),$$(.ci/newest-python))" && $(UV) venv --clear --python "$$python" .venv-newest
	$(UV_INSTALL) --python .venv-newest
	.venv-newest/bin/pytest -n 2 $(QUICK_TESTS) $(ARGS)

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
# It has the web extra, since the demo leads to the console.
$(VENV)/sources: FORCE | $(BIN)/python
	@echo $(SOURCES) | cmp -s - $@ || echo $(SOURCES) > $@

$(VENV)/linked: pyproject.toml $(VENV)/sources
	@echo "Installing into $(VENV)"
	@$(INSTALL) --editable '.[web]' --config-settings editable_mode=strict
	@touch $@
