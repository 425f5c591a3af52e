"""Random numbers that belong to a replicate, whichever chunk, rank or device it runs on."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from torchopt.runtime.seeds import derive_seed, generator


class Stream(IntEnum):
    """The keys of a run's independent streams of random numbers."""

    PATHS = DESIGN = 0  # a run has one or the other
    FIRST_POINTS = 1
    CRITERION = 2
    CANDIDATES = 3
    NOISE = 4


@dataclass(frozen=True)
class Draws:
    """A stream of random numbers, of which each replicate has its own part.

    An optimiser draws as replicate 0.
    """

    seed: int
    replicates: range
    device: torch.device
    rows: Tensor | None = None  # if only some of the replicates are served

    def branch(self, *keys: int) -> "Draws":
        """Return an independent stream, named by `keys`."""
        return replace(self, seed=derive_seed(self.seed, *keys))

    def uniform(self, *shape: int) -> Tensor:
        """Return draws [replicates, *shape] on (0, 1)."""
        bits = np.random.PCG64DXSM(self.seed)
        bits.advance(self.replicates.start * math.prod(shape))
        draws = np.random.Generator(bits).random((len(self.replicates), *shape))
        every = torch.from_numpy(draws).to(self.device).clamp_min_(2.0**-53)
        return every if self.rows is None else every[self.rows]

    def normal(self, *shape: int) -> Tensor:
        """Return standard normal draws [replicates, *shape]."""
        return torch.special.ndtri(self.uniform(*shape))

    def sobol(self, count: int, dimensions: int) -> Tensor:
        """Return the first points [replicates, count, d] of each replicate's Sobol sequence."""
        with torch.device("cpu"):
            engines = (SobolEngine(dimensions, True, self.seed + r) for r in self.replicates)
            # In float32, because an engine's first point has the precision of the default dtype.
            points = torch.stack([engine.draw(count, dtype=torch.float32) for engine in engines])
        every = points.to(self.device, torch.float64)
        return every if self.rows is None else every[self.rows]

    def shared(self) -> torch.Generator:
        """Return a generator for what all replicates have in common, such as a quadrature."""
        return generator(self.seed)
