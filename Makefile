PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv

.PHONY: demo test test-slow lint bench pins

demo: .venv/installed
	$(BIN)/gapweave demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile --durations 10

test-slow: .venv/installed
	$(BIN)/pytest -q -m slow --timeout 0

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(UV) pip install -q -p .venv -c requirements.txt --group bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.cluster

pins: .venv/installed
	$(UV) pip compile -q pyproject.toml --extra dask --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.txt

.venv/installed: pyproject.toml requirements.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv==0.14.0
	$(UV) pip install -q -p .venv --compile-bytecode -r requirements.txt -e .
	$(BIN)/python -m compileall -q pipeline sim flows
	touch $@
