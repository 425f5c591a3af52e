"""What the proposals and the starts share."""

from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Proposal
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.errors import whole_number


class ReadyMade(Proposal):
    def check(self, states: Tensor, examples: Tensor) -> None:
        """Refuse `states` that these moves cannot work on. `examples` are random starts."""


def label_counts(categories: Any) -> int | tuple[int, ...]:
    if not np.ndim(categories):
        return whole_number("categories", categories, 1)
    counts = as_numbers("categories", categories).ravel().tolist()
    return tuple(whole_number("categories", count, 1) for count in counts)


def integers(low: int, high: int, shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randint(low, high, shape, generator=generator, device=generator.device)


def flat(states: Tensor) -> Tensor:
    return states.reshape(len(states), -1)


def state_size(states: Tensor) -> int:
    return states.shape[1:].numel()
