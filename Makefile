PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint docs install-check benchmark benchmark-gpu

demo: $(READY)
	$(BIN)/ridgeless demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build

install-check: $(READY)
	.ci/install-check

benchmark: $(READY)
	$(BIN)/python benchmarks/run.py $(ARGS)

benchmark-gpu: $(READY)
	$(BIN)/python benchmarks/gpu.py $(ARGS)

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e ".[all]"
	touch $@
