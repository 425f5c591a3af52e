"""Random numbers that belong to a replicate, whichever chunk, rank or device it runs on."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from torchopt.runtime.seeds import derive_seed, generator


class Stream(IntEnum):
    PATHS = 0
    FIRST_POINTS = 1
    CRITERION = 2
    CANDIDATES = 3


@dataclass(frozen=True)
class Draws:
    """One stream of numbers, dealt out to the replicates in order."""

    seed: int
    replicates: range
    device: torch.device

    def branch(self, *keys: int) -> "Draws":
        return replace(self, seed=derive_seed(self.seed, *keys))

    def uniform(self, *shape: int) -> Tensor:
        """Draws [replicates, *shape] on (0, 1)."""
        bits = np.random.PCG64DXSM(self.seed)
        bits.advance(self.replicates.start * math.prod(shape))
        draws = np.random.Generator(bits).random((len(self.replicates), *shape))
        return torch.from_numpy(draws).to(self.device).clamp_min_(2.0**-53)

    def normal(self, *shape: int) -> Tensor:
        return torch.special.ndtri(self.uniform(*shape))

    def shared(self) -> torch.Generator:
        """A generator for what all replicates have in common, such as a quadrature."""
        return generator(self.seed)
