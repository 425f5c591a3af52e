"""Proposals from clouds: laws that move to, and take the shape of, the best of their own samples.

Chains cross barriers one at a time. A cloud averages over many, so it follows a trend that ripples
hide. Its update is matrix adaptation (Beyer and Sendhoff, 2017), which needs only products and so
suits a CUDA graph.

A sample is `centre + (z @ shape) * width`, where z has independent entries of variance 1. Only the
centre needs the points' precision; the rest is float32.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Trial
from torchopt.problems.continuous.box import Box
from torchopt.problems.continuous.team import Team

MOST_CORRELATED = 128  # dimensions; above these, a shape is its diagonal
WIDEST = 0.25  # a new cloud's deviation, as a share of the box
WALL_PENALTY = 5.0  # spreads of energy, for a sample one deviation outside on every axis
HOPELESS = 1000  # a cloud this many spreads above the best has found a poor basin


class _State(NamedTuple):
    centre: Tensor  # [clouds, 1, d]
    shape: Tensor  # [clouds, d, d] or [clouds, 1, d]
    path: Tensor  # [clouds, 1, d], a fading sum of the centre's steps, in units of z
    trespass: Tensor  # [clouds, size], how far out of the box each latest sample fell
    lowest: Tensor  # [clouds], of the latest samples' energies
    median: Tensor
    record: Tensor  # the lowest median at a review
    stalls: Tensor  # reviews since then


class Clouds(Team):
    """`count` clouds, each of which proposes to `size` chains, from chain `first` on."""

    def __init__(self, box: Box, first: int, count: int, size: int) -> None:
        super().__init__(box, first, count * size)
        self.count, self.size = count, size
        self.keys = [f"clouds_{first}_{field}" for field in _State._fields]
        d = self.dimensions
        self.correlated = d <= MOST_CORRELATED
        parents = size // 2
        ranks = np.log(parents + 0.5) - np.log(np.arange(1, parents + 1))
        weights = ranks / ranks.sum()
        # The rates are those of CMA-ES (Hansen, 2016). A diagonal can be learnt faster.
        mass, haste = 1 / float(weights @ weights), 1.0 if self.correlated else (d + 2) / 3
        self.path_rate = (mass + 2) / (d + mass + 5)
        self.path_gain = math.sqrt(self.path_rate * (2 - self.path_rate) * mass)
        self.damping = 1 + self.path_rate + 2 * max(0.0, math.sqrt((mass - 1) / (d + 1)) - 1)
        self.shape_rate = min(1.0, 2 * haste * (mass - 1 + 1 / mass) / ((d + 2) ** 2 + mass))
        self.patience = 4 + int(2 * d / math.sqrt(size))  # reviews
        ones = torch.ones_like(box.low, dtype=torch.float32)
        self.weights = torch.from_numpy(weights)[:, None].to(ones)
        self.identity = ones.diag() if self.correlated else ones
        self.first_rows = size * torch.arange(count, device=ones.device)[:, None]
        self.walls = torch.stack([box.low, box.high])[:, None, None]

    def new_memory(self, points: Tensor) -> Memory:
        centre = points[self.chains][: self.count, None].clone()
        path = torch.zeros_like(centre, dtype=torch.float32)
        levels = [path.new_full([self.count], math.inf, dtype=torch.float64) for _ in range(3)]
        shape, trespass = self.identity * (path + WIDEST), path.new_zeros(self.count, self.size)
        state = centre, shape, path, trespass, *levels, path.new_zeros(self.count).long()
        return dict(zip(self.keys, state, strict=True))

    def draw(self, generator: Generator) -> Tensor:
        """Uniform, and eight to a 64-bit draw: Gaussians would cost as much as a cheap `f`."""
        entries = self.rows * self.dimensions
        bits = torch.empty(-(-entries // 8), dtype=torch.int64, device=generator.device)
        bits.random_(-(2**63), None, generator=generator)
        z = bits.view(torch.int8)[:entries].float().add_(0.5).mul_(math.sqrt(3) / 2**7)
        return z.view(self.count, self.size, self.dimensions)

    def move(self, points: Tensor, noise: Tensor, memory: Memory, out: Tensor) -> None:
        state = self._state(memory)
        offsets = self._times(noise, state.shape)
        below, above = ((self.walls - state.centre) / self.box.width).float()
        outside = offsets.clamp(below, above).sub_(offsets)
        deviations = state.shape.square().sum(1, keepdim=True).sqrt()
        state.trespass.copy_(outside.div_(deviations).square_().nansum(2))  # NaN on a fixed axis
        samples = out.view_as(offsets).copy_(offsets)
        torch.addcmul(state.centre, samples, self.box.width, out=samples)

    def learn(self, memory: Memory, noise: Tensor, trial: Trial) -> None:
        state = self._state(memory)
        chosen = noise.flatten(0, 1).index_select(0, self._best_samples(state, trial.energies))
        chosen = chosen.view(self.count, -1, self.dimensions)
        weighted = chosen * self.weights
        drift = weighted.sum(1, keepdim=True)
        state.centre.addcmul_(self._times(drift, state.shape), self.box.width)
        state.path.mul_(1 - self.path_rate).add_(drift, alpha=self.path_gain)
        # A path longer than chance would make it means that the steps are too short.
        excess = state.path.square().mean(2, keepdim=True).sqrt_().sub_(1)
        growth = excess.mul_(self.path_rate / self.damping).clamp_(max=0.5).exp_()
        moments = (
            _product(weighted.mT, chosen) if self.correlated else (weighted * chosen).sum(1, True)
        )
        change = self.identity.lerp(moments, self.shape_rate / 2).mul_(growth)
        state.shape.copy_(self._times(change, state.shape))

    def review(self, memory: Memory, points: Tensor, energies: Tensor, source: Generator) -> None:
        """Start each spent cloud again, at a random size, around a walker."""
        homes, best = memory["archive"], memory["best_energy"]
        centre, shape, path, _, lowest, median, record, stalls = self._state(memory)
        stalls.add_(1).masked_fill_(median < record, 0)
        record.copy_(record.minimum(median))
        spread, precision = median - lowest, torch.finfo(centre.dtype).eps
        extent = shape.abs().flatten(1).amax(1)
        spent = (
            (stalls > self.patience)
            | (spread <= precision**0.8 * lowest.abs())
            | (lowest - best > HOPELESS * spread)
            | ~((extent > precision / 16) & (extent < 4.0))
        )
        home, size = record.new_empty(2, self.count).uniform_(generator=source)
        sizes = WIDEST * 0.01 ** size.square().float()
        rows = spent[:, None, None]
        centre.copy_(homes[(home * len(homes)).long(), None].where(rows, centre))
        shape.copy_((self.identity * sizes[:, None, None]).where(rows, shape))
        path.masked_fill_(rows, 0.0)
        record.masked_fill_(spent, math.inf)
        stalls.masked_fill_(spent, 0)

    def _best_samples(self, state: _State, energies: Tensor) -> Tensor:
        """Samples are judged once clamped, so a penalty must keep a cloud from straying."""
        energies = energies[self.chains].view(self.count, self.size)
        state.lowest.copy_(energies.amin(1))
        state.median.copy_(energies.median(1).values)
        spread = (state.median - state.lowest).nan_to_num_(0.0, 0.0)[:, None]
        scores = energies.addcmul(spread, state.trespass, value=WALL_PENALTY / self.dimensions)
        return (scores.topk(len(self.weights), largest=False).indices + self.first_rows).flatten()

    def _times(self, rows: Tensor, shape: Tensor) -> Tensor:
        return _product(rows, shape) if self.correlated else rows * shape

    def _state(self, memory: Memory) -> _State:
        return _State(*(memory[key] for key in self.keys))


def _product(left: Tensor, right: Tensor) -> Tensor:
    """With `out`, a caller's autocast leaves it in float32."""
    return torch.bmm(left, right, out=left.new_empty(*left.shape[:2], right.shape[2]))
