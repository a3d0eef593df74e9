PYTHON ?= python3
VENV ?= .venv
DATABASES ?= sqlite postgresql
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# Three for two cores, since tests often wait for a process.
PYTEST := $(BIN)/pytest --numprocesses 3
# These test the frameworks, which tests/behaviour also runs on PostgreSQL.
ON_SQLITE_ONLY := --ignore tests/adapters --ignore tests/differential --ignore tests/toolboxes

.PHONY: run test test-quick lint chaos bench

run: $(VENV)/.base
	@$(BIN)/agenthost serve $(ARGS)

test: $(VENV)/.dev
	$(if $(filter sqlite,$(DATABASES)),$(PYTEST))
	$(if $(filter postgresql,$(DATABASES)),$(PYTEST) --database postgresql $(ON_SQLITE_ONLY))

test-quick: $(VENV)/.dev
	$(PYTEST) -n 2 -m "not e2e and not slow" tests/quick tests/api tests/runtime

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
