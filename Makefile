PYTHON ?= python3
# The version that CI tests. Any from 2.11 works: make demo TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/torchopt tsp --random 1000 --seconds 3 --plot tour.png

test: .venv/.installed
	$(BIN)/pytest -q

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$(TORCH)" -e ".[dev]"
	touch $@
