# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing.steppers.base import *

Engine = Stepper
