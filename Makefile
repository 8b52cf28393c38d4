PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-all test-unit test-image chaos bench lint generate clean

demo: $(INSTALLED)
	@$(BIN)/dispatcher demo

test: $(INSTALLED)
	SANDBOX_WORKERS=$${SANDBOX_WORKERS:-3} $(PYTEST) -m "not tooling" $(PYTEST_ARGS)

test-all: $(INSTALLED)
	$(PYTEST) $(PYTEST_ARGS)

test-unit: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 tests/unit $(PYTEST_ARGS)

test-image: $(INSTALLED)
	$(BIN)/python -m tests.support.image dist/image
	IMAGE_STORE=dist/image $(BIN)/pytest tests/integration/test_image.py $(PYTEST_ARGS)

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(CHAOS_ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(INSTALLED)
	$(BIN)/dispatcher config schema > config/chart/settings.schema.json

clean:
	rm -rf .venv dist

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
