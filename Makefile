PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
DEMO_SLIDE := runs/cmu_small_region.svs

.PHONY: install demo test docs check-install gpu-check

install: .venv/installed

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Apart from the rest, since MONAI imports MLflow at every start if it can.
.venv/tracking: | .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --target $@ mlflow-skinny SQLAlchemy alembic

.venv/docs: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[docs]"
	touch $@

$(DEMO_SLIDE): | .venv/installed
	$(BIN)/python benchmarks/demo_slide.py $@

demo: install $(DEMO_SLIDE)
	$(BIN)/vstain demo --slide $(DEMO_SLIDE) --output_dir runs/demo

# The tutorials need the demo's slide. Tests are dealt by file, so that a module's fixtures are made once.
test: install .venv/tracking $(DEMO_SLIDE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile

docs: .venv/docs
	rm -rf build/manual
	$(BIN)/python docs/gather.py build/manual
	$(BIN)/mkdocs build

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py

check-install:
	PYTHON=$(PYTHON) bash .ci/check_install
