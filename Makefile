VENV ?= .venv
BIN = $(VENV)/bin
UV = .venv-uv/bin/uv
STATEMENTS = $(abspath build/statements)

.PHONY: demo test lint bench

demo: $(VENV)/.demo
	@$(BIN)/python -m airflow_provider_cdc.demo

test: lint
	rm -rf $(STATEMENTS) && mkdir -p $(STATEMENTS)
	CDC_SIMULATOR_STATEMENTS=$(STATEMENTS) $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
	$(BIN)/python scripts/check_tsql.py $(STATEMENTS)

bench: $(VENV)/.test
	$(UV) pip install --quiet --python $(BIN)/python --group bench
	$(BIN)/python -m tests.benchmarks $(ONLY)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(UV):
	@scripts/system-packages.sh demo
	@$$(scripts/system-packages.sh python) -m venv .venv-uv
	@.venv-uv/bin/pip install --quiet --disable-pip-version-check uv

$(BIN)/python: | $(UV)
	@$(UV) venv --quiet --python .venv-uv/bin/python $(VENV)

$(VENV)/.demo: pyproject.toml scripts/system-packages.sh | $(UV) $(BIN)/python
	@scripts/system-packages.sh demo
	@echo "Installing Airflow and the provider into $(VENV)"
	@$(UV) pip install --quiet --python $(BIN)/python --editable '.[testing,duckdb]'
	@touch $@

$(VENV)/.test: pyproject.toml scripts/system-packages.sh | $(UV) $(BIN)/python
	@scripts/system-packages.sh test
	$(UV) pip install --quiet --python $(BIN)/python --editable '.[testing,duckdb,postgres]' --group dev
	@touch $@
