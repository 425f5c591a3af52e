# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing import selection

faster_engine = None


def pace(engine, chains, seconds=0.005):
    return selection.pace(engine.search, chains, seconds)
