PYTHON ?= python3
BIN := .venv/bin
FOLDERS := editors harness metrics protectors suites

.PHONY: bench test test-offline lint publish

bench: .venv/installed
	$(BIN)/pytest suites/ --benchmark-save

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-offline: export PYTEST_ADDOPTS += -m "not weights and not checkpoints"
test-offline: test

lint: .venv/installed build/source
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONPATH=build/source $(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy benchmarks examples

publish: .venv/installed
	$(BIN)/python benchmarks/publish.py

# The checkers read files and do not run the install's import hook, so they need the folders in
# the places that they are installed to.
build/source: Makefile
	rm -rf $@
	mkdir -p $@/uvcg
	ln -s $(addprefix ../../../,$(wildcard src/uvcg/__init__.*) $(FOLDERS)) $@/uvcg

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
