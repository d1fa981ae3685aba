PYTHON ?= python3
BIN := .venv/bin
DEMO_SLIDE := runs/cmu_small_region.svs

.PHONY: install demo test

install: .venv/installed

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(DEMO_SLIDE): | .venv/installed
	$(BIN)/python benchmarks/demo_slide.py $@

demo: install $(DEMO_SLIDE)
	$(BIN)/vstain demo --slide $(DEMO_SLIDE) --output_dir runs/demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest
