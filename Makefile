# The version in .python-version has a wheel for every dependency. Later versions compile two.
PREFERRED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PREFERRED_PYTHON) -V >/dev/null 2>&1 && echo $(PREFERRED_PYTHON) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo serve test lint requirements

demo: $(VENV)/.run
	$(BIN)/pullarm demo $(ARGS)

serve: $(VENV)/.run
	$(BIN)/pullarm serve $(ARGS)

# Without cached bytecode, every server and command that a test starts would compile its modules.
test: $(VENV)/.dev
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --numprocesses=auto --dist=loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the dependencies of pyproject.toml again. Needs uv.
requirements:
	uv pip compile -q --universal --python-version 3.14 --no-header --no-annotate pyproject.toml --extra dev -o requirements-dev.txt
	uv pip compile -q --universal --python-version 3.14 --no-header --no-annotate pyproject.toml -c requirements-dev.txt -o requirements.txt

$(VENV)/.run: requirements.txt pyproject.toml .python-version
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 14) and sys.exit("Pullarm needs Python 3.14 or later. Name one, as in: make demo PYTHON=python3.14")'
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

$(VENV)/.dev: requirements-dev.txt client/pyproject.toml $(VENV)/.run
	$(BIN)/pip install --quiet -r requirements-dev.txt -e ./client
	touch $@
