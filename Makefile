PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest
# It pins an old paho-mqtt, which the tests' use of its payload classes does not need.
SPARKPLUG := pysparkplug==0.6.1
export ORT_DISABLE_TELEMETRY := 1
# The tests start hundreds of processes, and each would compile our code again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo console test lint lowest clean

demo: .venv/demo
	$(BIN)/cps-train demo

console: .venv/console
	$(BIN)/cps-train demo --console

test: .venv/dev
	$(BIN)/pytest -n auto

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

# The oldest versions that pyproject.toml allows, under tests that between them use each dependency.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv openpyxl playwright pytest pytest-xdist
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[console,dask,demo]"
	$(LOWEST)/bin/pip install --quiet --no-deps $(SPARKPLUG)
	$(LOWEST)/bin/pytest tests/stored tests/test_windows.py tests/export/test_export_pipeline.py \
		tests/export/test_trees.py tests/export/deploy/test_package.py tests/train/data \
		tests/train/test_paper_recipes.py tests/train/test_report.py tests/train/test_workers.py \
		tests/train/test_demo.py tests/edge/gateway/test_run.py tests/edge/input/test_vendors.py \
		tests/edge/gateway/test_brokers.py tests/edge/input/test_sparkplug.py \
		tests/console/test_pages.py tests/console/test_notifications.py

clean:
	rm -rf .venv

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[demo]"
	touch $@

.venv/console: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[demo,console]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps $(SPARKPLUG)
	touch $@
