# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing.steppers.tensor.metropolis import *
