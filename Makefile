PYTHON ?= python3
BIN = .venv/bin
PYTEST = $(BIN)/pytest --numprocesses auto

# uv leaves modules to be compiled on first use, and the tests start hundreds of processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-faults test-s3 lint

demo: $(BIN)/lakeloc
	$(BIN)/lakeloc demo

test: .venv/dev-tools
	$(PYTEST)

test-fast: .venv/dev-tools
	$(PYTEST) tests/unit tests/integration -m "not public_data"

test-faults: .venv/dev-tools
	$(PYTEST) -m faults

test-s3: .venv/dev-tools
	$(BIN)/pytest -m "s3 and not ray"

lint: .venv/dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/lakeloc: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv is several times as fast as pip, but reads none of pip's settings, so it is handed any constraints.
.venv/dev-tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]" \
		$$($(BIN)/pip config list | sed -n "s/^.*\.constraint='\(.*\)'/--constraints=\1/p")
	touch $@
