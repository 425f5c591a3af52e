# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search


def open_engine(problem, engine, device, *, may_use_cpu, budget, chains, **options):
    search = open_search(problem, Request(device, budget, chains, engine, **options), may_use_cpu)
    search.stepper.search = search
    search.stepper.default_chains = lambda budget: search.chains
    return search.stepper
