# Each target makes the environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-rest lint dev teachers

demo: $(VENV)/.installed
	$(BIN)/descant demo

# Files stay whole on one worker, since some share a Ray cluster or a trained model.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

# Every command, from end to end. It needs no Kaldi and no corpus.
test: dev
	$(PYTEST) tests/end_to_end

test-rest: dev
	$(PYTEST) --ignore tests/end_to_end

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dev: $(VENV)/.installed-dev

# The extra and the two models that tests/teachers needs. With PyTorch for CUDA, that is several gigabytes.
teachers: dev
	$(BIN)/pip install --quiet --editable ".[teacher]" $(TORCH)
	$(BIN)/python -c 'from runner.teachers.finding import find_teacher; import sys; [find_teacher(name, "en", print) for name in sys.argv[1:]]' \
		openai/whisper-tiny facebook/wav2vec2-base-960h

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
