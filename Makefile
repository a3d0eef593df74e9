PYTHON ?= python3
VENV ?= .venv
DATABASES ?= sqlite postgresql
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2

.PHONY: run test test-quick lint chaos bench

run: $(VENV)/.base
	@$(BIN)/agenthost serve $(ARGS)

test: $(VENV)/.dev
	for database in $(DATABASES); do $(PYTEST) --database $$database || exit; done

test-quick: $(VENV)/.dev
	$(PYTEST) -m "not e2e and not slow" tests/quick tests/api tests/runtime

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/agenthost makemigrations --check --dry-run

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m tests.bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[dev]"
	@touch $@ $(VENV)/.base
