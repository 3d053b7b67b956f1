# Each target makes the environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint dev

demo: $(VENV)/.installed
	$(BIN)/descant demo

# Files stay whole on one worker, since some share a Ray cluster or a trained model.
test: dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dev: $(VENV)/.installed-dev

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit("Descant needs Python 3.11 or later: set PYTHON" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Two builds of CuPy cannot share an environment.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev$$($(BIN)/pip show --quiet cupy-cuda12x 2>/dev/null || echo ,cuda-host)]"
	touch $@ $(VENV)/.installed
