# On Windows, run make from a POSIX shell such as Git Bash.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
EXE := .exe
else
PYTHON ?= python3
BIN := .venv/bin
endif
INSTALL := $(BIN)/python .ci/install.py --constraint constraints.txt
# Tests often wait for the disk or for a process, so four workers pay even on two cores.
PYTEST := $(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# Set-up skips compiling thousands of unused modules, so Python must be free to cache the ones that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick release-check lint docs gpu-check

demo: .venv/demo-ready
	$(BIN)/python examples/demo.py

test: .venv/dev-ready
	$(PYTEST) $(ARGS)

test-quick: .venv/dev-ready
	$(PYTEST) -m "not slow" $(ARGS)

# Every case that `make test` only samples. A test that needs a Qdrant server fails where it would skip.
release-check: .venv/dev-ready
	RELEASE_CHECK=1 $(PYTEST) $(ARGS)

gpu-check: .venv/dev-ready
	$(BIN)/python -m benchmarks.gpu_check

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-ready
	$(BIN)/python -m mkdocs build --strict

$(BIN)/python$(EXE):
	@$(PYTHON) deploy/platforms.py
	$(PYTHON) -m venv .venv

$(BIN)/uv$(EXE): | $(BIN)/python$(EXE)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/demo-ready: pyproject.toml constraints.txt | $(BIN)/uv$(EXE)
	$(INSTALL) --editable '.[serve]'
	touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/uv$(EXE)
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/demo-ready
