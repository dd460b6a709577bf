PYTHON ?= python3
BIN = .venv/bin
PARALLEL = --numprocesses auto --dist loadfile

.PHONY: demo test test-fast test-faults lint

demo: $(BIN)/lakeloc
	$(BIN)/lakeloc demo

# Ray's tests wait a lot. The tests that have no deadlines run beside them, in the time that the CPUs would idle.
test: .venv/dev-tools
	$(BIN)/pytest tests/system -m "not ray" $(PARALLEL)
	chrt --idle 0 $(BIN)/pytest tests/unit tests/integration $(PARALLEL) > .venv/beside-ray.log 2>&1 & \
	$(BIN)/pytest tests/system -m ray; of_ray=$$?; \
	wait $$!; of_others=$$?; \
	cat .venv/beside-ray.log; \
	exit $$((of_ray | of_others))

test-fast: .venv/dev-tools
	$(BIN)/pytest tests/unit tests/integration -m "not public_data" $(PARALLEL)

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
