PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-fast test-faults lint

demo: $(BIN)/lakeloc
	$(BIN)/lakeloc demo

test: .venv/dev-tools
	$(BIN)/pytest -m "not ray" --numprocesses auto --dist loadfile
	$(BIN)/pytest -m ray

test-fast: .venv/dev-tools
	$(BIN)/pytest tests/unit tests/integration -m "not public_data" --numprocesses auto --dist loadfile

test-faults: .venv/dev-tools
	$(BIN)/pytest -m faults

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

.venv/dev-tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
