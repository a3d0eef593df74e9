PYTHON ?= python3
VENV ?= .venv
DATABASES ?= sqlite postgresql
EXTRAS := agent-framework langgraph openai-agents pydantic-ai mcp
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# Four for two cores, since tests often wait for a process. One that has finished takes over another's tests.
PYTEST = $(BIN)/pytest --numprocesses 4 --dist worksteal
# These test the frameworks, which tests/behaviour also runs on PostgreSQL.
ON_SQLITE_ONLY := --ignore tests/adapters --ignore tests/differential --ignore tests/toolboxes
CLIENTS := .venv-clients
UV = $(CLIENTS)/uv/bin/uv --quiet

.PHONY: run test test-all test-quick lint oldest clients chaos bench

run: $(VENV)/.base
	@$(BIN)/agenthost serve $(ARGS)

test: SHORT = --short
test test-all: $(VENV)/.dev
	$(if $(filter sqlite,$(DATABASES)),$(PYTEST) $(SHORT))
	$(if $(filter postgresql,$(DATABASES)),$(PYTEST) --database postgresql $(ON_SQLITE_ONLY) $(SHORT))

test-quick: $(VENV)/.dev
	$(PYTEST) -n 2 -m "not e2e and not slow" tests/quick tests/api tests/runtime

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/agenthost makemigrations --check --dry-run

oldest: VENV = .venv-oldest
oldest:
	$(PYTHON) -m venv --clear $(VENV)
	$(INSTALL) uv
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --no-annotate pyproject.toml \
		$(addprefix --extra ,$(EXTRAS)) > $(VENV)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c $(VENV)/lowest.txt -e ".[dev]"
	$(PYTEST) tests/adapters tests/behaviour tests/differential tests/toolboxes

clients: $(VENV)/.dev $(foreach name,codex llm litellm open-webui,$(CLIENTS)/$(name)/.installed)
	AGENTHOST_TEST_CLIENTS=$(abspath $(CLIENTS)) $(BIN)/pytest tests/clients $(ARGS)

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

$(CLIENTS)/uv/bin/uv:
	$(PYTHON) -m venv $(CLIENTS)/uv
	$(CLIENTS)/uv/bin/python -m pip install --quiet --disable-pip-version-check uv

$(CLIENTS)/codex/.installed: tests/clients/pins/codex.txt
	rm -rf $(@D)
	npm install --global --prefix $(@D) --ignore-scripts --no-audit --no-fund $$(cat $<)
	@touch $@

$(CLIENTS)/%/.installed: tests/clients/pins/%.txt tests/clients/pins/left-out.txt | $(CLIENTS)/uv/bin/uv
	$(UV) venv --clear --no-python-downloads --python $(PYTHON) $(@D)
	$(UV) pip install --python $(@D)/bin/python -r $< --excludes tests/clients/pins/left-out.txt
	@touch $@
