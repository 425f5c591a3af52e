# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing.steppers.tensor.calibration import *

few = trial_count
from torchopt.annealing.population import *
from torchopt.annealing.streams import *
from torchopt.runtime.seeds import *


def trial_starts(model: TensorModel, population: Population, seed: int, count: int) -> Tensor:
    """Fresh ones, since a user's start may be a minimum. But it may be the only allowed state."""
    starts = model.starts(range(count), derive_seed(seed, Stream.PILOT))
    if len(allowed := population.energies.isfinite().nonzero()[:, 0]):
        stand_ins = population.states[
            allowed[torch.arange(count, device=model.device) % len(allowed)]
        ]
        overwrite_rows(~model.energies(starts).isfinite(), (starts, stand_ins))
    return starts
