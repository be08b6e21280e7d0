# Needs only Python 3.11 or later. Choose one with `make PYTHON=python3.13 ...`.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BINDIR ?= $(HOME)/.local/bin

# Paths stay relative, so that the checkout's own path may hold spaces.
BIN := .venv/bin
# Python compiles what it imports, which is a small part of what pip would.
PIP_INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

.PHONY: run demo install test test-all lint format docs bench

run: .venv/.runtime  ## Start the hub: make run ARGS="--port 8000"
	@exec $(BIN)/seshmagic serve $(ARGS)

demo: .venv/.runtime  ## Look around a throwaway hub that holds made-up runs
	@exec $(BIN)/seshmagic demo $(ARGS)

install: .venv/.runtime  ## Link the seshmagic command into BINDIR
	@mkdir -p "$(BINDIR)"
	ln -sf "$$PWD/$(BIN)/seshmagic" "$(BINDIR)/seshmagic"
	@command -v seshmagic >/dev/null || echo 'Now add it to PATH: export PATH="$(BINDIR):$$PATH"'

test: .venv/.development  ## Run the tests, and say why any was skipped: make test ARGS="tests/hub -x"
	$(BIN)/python -m pytest --quiet -r fEs --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder $(ARGS)

test-all:  ## Also the longest tests
	$(MAKE) test ARGS="-m '' $(ARGS)"

lint: .venv/.development  ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

format: .venv/.development
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: .venv/.development  ## Rewrite the manual's lists of commands, routes, tools and settings
	$(BIN)/python -m tests.docs.generated

bench: .venv/.development  ## Time the hub beside its baselines: make bench ARGS="--quick pages"
	$(BIN)/python -m tests.bench $(ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "SeshMagic needs Python 3.11 or later on PATH." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing SeshMagic into .venv ..." >&2
	@$(PIP_INSTALL) --editable .
	@touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing SeshMagic and its development tools into .venv ..." >&2
	@$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
