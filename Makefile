PYTHON ?= python3
NEWEST_PYTHON = 3.15
BIN = .venv/bin
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4

.PHONY: demo test test-all test-newest test-live lint docs chaos bench bench-workers

demo: .venv/.installed  ## Research our own manual, with no key and no network
	$(BIN)/agentrt start "What happens to a side effect that is in flight when the process is killed?" --docs docs --model none

test: .venv/.installed-dev  ## Every test that needs no key and no server
	$(PYTEST)

test-all: .venv-mcp/.installed test  ## And those that need PostgreSQL, Temporal and Node
	$(BIN)/pytest -q -m servers

test-newest: .venv-newest/.installed  ## The kernel's tests on the newest Python
	.venv-newest/bin/pytest -q -n auto --maxprocesses 4 tests/core tests/phases tests/runtime tests/store tests/integrations

test-live: .venv/.installed-dev  ## A short check against the model that your settings name
	$(BIN)/pytest -m live

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev  ## Rewrite the generated parts of the manual
	$(BIN)/python -m tests.support.generated

chaos: .venv/.installed-dev  ## 1,000 SIGKILLs with runs that are resumed, 1,000 with workers, and 30 restarts of PostgreSQL
	$(BIN)/python -m tests.crash.chaos 1000
	$(BIN)/python -m tests.crash.chaos_workers 1000
	$(BIN)/python -m tests.crash.chaos_postgres 30

bench: .venv-bench/.installed  ## Beside LangChain, Pydantic AI, LangGraph, DBOS and Burr; rewrites docs/performance.md
	.venv-bench/bin/python -m tests.benchmarks

bench-workers: .venv/.installed-dev  ## Runs a second through Temporal and PostgreSQL
	$(BIN)/python -m tests.benchmarks.workers

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv-newest/.installed: pyproject.toml
	micromamba create -qy -p $(CURDIR)/.venv-newest -c conda-forge --override-channels python=$(NEWEST_PYTHON) pip
	.venv-newest/bin/pip install -q -e '.[dev]'
	touch $@

.venv-mcp/.installed: Makefile
	npm install --silent --no-package-lock --prefix .venv-mcp pyright@1.1.414 @ag-ui/client@1.0.5 axe-core@4.14.1 \
	  @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31
	touch $@

.venv-bench/.installed: pyproject.toml tests/benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e '.[server]' -r tests/benchmarks/requirements.txt
	touch $@
