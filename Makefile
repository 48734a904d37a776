PYTHON ?= python3
BIN := .venv/bin
# Flower caps typer, rich and starlette below their latest releases. It is installed into its own
# directory, so that only its tests run on the capped versions.
FLOWER := .venv/flower

# Without cached bytecode, each worker process takes three times as long to import its libraries.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all lint install

run: .venv/installed
	$(BIN)/churnviz first-run
	$(BIN)/churnviz app

test: EXCLUDED_MARKERS = flower or slow
test: FLOWER_FILTER = and not slow
test-all: EXCLUDED_MARKERS = flower
test test-all: .venv/installed-dev $(FLOWER)/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not ($(EXCLUDED_MARKERS))"
	PYTHONPATH=$(CURDIR)/$(FLOWER) $(BIN)/pytest -n 2 --dist loadfile -m "flower $(FLOWER_FILTER)" tests/federation

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 15) and sys.exit("churnviz needs Python 3.15 or newer: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -r requirements.txt -e .
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' churnviz .venv/lib
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/python -m pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

$(FLOWER)/installed: requirements.txt | $(BIN)/python
	rm -rf $(FLOWER)
	$(BIN)/python -m pip install --quiet --no-compile --no-warn-conflicts --target $(FLOWER) \
		flwr==1.42.0 $$(grep -o '^numpy==[0-9.]*' requirements.txt)
	touch $@
