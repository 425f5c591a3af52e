# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing.engines.tensor.engine import open_tensor_engine as open_tensor_engine
from torchopt.annealing.steppers.tensor import *
