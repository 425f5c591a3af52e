PYTHON ?= python3
# The version that CI tests. Any from 2.11 works: make demo TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin
WORKERS := --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-gpu gpu-report docs lint

demo: .venv/.installed
	$(BIN)/torchopt tsp --random 1000 --seconds 3 --plot tour.png

test: .venv/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q $(WORKERS)

# On a card if there is one, and otherwise on the simulator, which needs gcc.
test-gpu: .venv/.cuda
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rs --gpu $(WORKERS)

# It installs nothing, since a GPU's host may have no network.
gpu-report:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) scripts/benchmarks/gpu_report.py out/gpu-report.txt

docs: .venv/.installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . out/site
	@echo "Open out/site/docs/index.html"

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$(TORCH)" -e ".[dev]"
	touch $@

# The simulator stands under the compiler's private launcher, so the tests pin its version.
.venv/.cuda: .venv/.installed
	$(BIN)/pip install -q numba-cuda-mlir==0.6.1 nvidia-cuda-nvdisasm \
		-e ".[$$($(BIN)/python -c 'from torchopt.kernels.cuda_compiler import EXTRA; print(EXTRA)')]"
	touch $@
