PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-all test-oldest lint

run: $(VENV)/.run
	$(BIN)/python train.py
	$(BIN)/jaxlogic condense runs/adult --max-rules 25 --out runs/adult-book

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rs -n 2 --dist loadfile -m "not slow"

# Also the longest examples, tests and variants, for which .ci/run has no time.
test-all: $(VENV)/.dev
	$(BIN)/python -m pytest -q -rs -n 2 --dist loadfile

# The same tests, on the oldest version of each dependency that pyproject.toml allows.
test-oldest:
	$(MAKE) VENV=.venv-oldest .venv-oldest/.dev
	.venv-oldest/bin/python -m pip install -q uv
	.venv-oldest/bin/uv pip install -q --python .venv-oldest --upgrade --resolution lowest-direct -e .
	$(MAKE) VENV=.venv-oldest test-all

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Debian's Python may lack venv's ensurepip; virtualenv then comes from pip, into a scratch folder.
$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxlogic needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || ($(PYTHON) -m pip install -q --target $(VENV)/.virtualenv virtualenv \
		&& PYTHONPATH=$(VENV)/.virtualenv $(PYTHON) -m virtualenv $(VENV))
	touch $@

$(VENV)/.run: pyproject.toml $(VENV)/.made
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.made
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
