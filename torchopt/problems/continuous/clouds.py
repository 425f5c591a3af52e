"""Proposals from clouds: laws that move to, and take the shape of, the best of their own samples.

Chains cross barriers one at a time. A cloud averages over many, so it follows a trend that ripples
hide. Its update is matrix adaptation (Beyer and Sendhoff, 2017), which needs only products and so
suits a CUDA graph. A sample is `centre + z @ shape`, where z has independent entries of variance 1.

Shapes: centre and path `[clouds, 1, d]`, z `[clouds, size, d]`, shape `[clouds, d, d]` or, in many
dimensions, its diagonal `[clouds, 1, d]`.
"""

import math

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory
from torchopt.problems.continuous.box import Box

MOST_CORRELATED = 128  # dimensions
WIDEST = 0.25  # a new cloud's deviation, as a share of the box
HOPELESS = 1000  # a cloud this many times its own spread above the best has found a poor basin


class Clouds:
    def __init__(self, box: Box, count: int, size: int) -> None:
        self.box, self.count, self.size, self.rows = box, count, size, count * size
        d = self.dimensions = len(box.low)
        self.correlated = d <= MOST_CORRELATED
        ranks = np.log(size // 2 + 0.5) - np.log(np.arange(1, size // 2 + 1))
        weights = ranks / ranks.sum()
        # The rates are those of CMA-ES (Hansen, 2016); a diagonal can be learnt faster.
        mass, haste = 1 / float(weights @ weights), 1.0 if self.correlated else (d + 2) / 3
        self.path_rate = (mass + 2) / (d + mass + 5)
        self.path_gain = math.sqrt(self.path_rate * (2 - self.path_rate) * mass)
        self.damping = 1 + self.path_rate + 2 * max(0.0, math.sqrt((mass - 1) / (d + 1)) - 1)
        self.shape_rate = min(1.0, 2 * haste * (mass - 1 + 1 / mass) / ((d + 2) ** 2 + mass))
        self.patience = 4 + int(2 * d / math.sqrt(size))  # reviews
        self.weights = torch.from_numpy(weights)[:, None].to(box.low)
        self.identity = (
            torch.diag(torch.ones_like(box.low)) if self.correlated else torch.ones_like(box.low)
        )
        self.whole_box = self.identity * box.width * WIDEST

    def new_memory(self, points: Tensor) -> Memory:
        centre = points[: self.count, None].clone()
        levels = torch.full((self.count, 2), math.inf, dtype=torch.float64, device=points.device)
        return {
            "centre": centre,
            "shape": self.whole_box * torch.ones_like(centre),
            "path": torch.zeros_like(centre),
            "levels": levels,  # the energies of the best and the median of the latest samples
            "record": levels[:, 1].clone(),  # the lowest median at a review
            "stalls": torch.zeros(self.count, dtype=torch.int64, device=points.device),
        }

    def draw(self, generator: Generator) -> Tensor:
        """Uniform, four to a 64-bit draw: Gaussians search no better, and cost as much as a step."""
        entries = self.rows * self.dimensions
        bits = torch.empty(-(-entries // 4), dtype=torch.int64, device=generator.device)
        bits.random_(-(2**63), None, generator=generator)
        z = bits.view(torch.int16)[:entries].to(self.weights.dtype).mul_(math.sqrt(3) / 2**15)
        return z.view(self.count, self.size, self.dimensions)

    def move(self, z: Tensor, memory: Memory) -> Tensor:
        points = self._times(z, memory["shape"]).add_(memory["centre"])
        return self.box.reflect(points.view(self.rows, self.dimensions))

    def learn(self, memory: Memory, z: Tensor, energies: Tensor) -> None:
        centre, shape, path = memory["centre"], memory["shape"], memory["path"]
        levels, order = energies.view(self.count, self.size).topk(len(self.weights), largest=False)
        chosen = z.gather(1, order[..., None].expand(-1, -1, self.dimensions))
        weighted = chosen * self.weights
        drift = weighted.sum(1, keepdim=True)
        centre.copy_(self.box.clamp(centre + self._times(drift, shape)))
        path.mul_(1 - self.path_rate).add_(drift, alpha=self.path_gain)
        # A path longer than chance would make it means that the steps are too short.
        excess = path.norm(dim=2, keepdim=True) / math.sqrt(self.dimensions) - 1
        growth = (excess * (self.path_rate / self.damping)).clamp(max=0.5).exp()
        moments = weighted.mT @ chosen if self.correlated else (weighted * chosen).sum(1, True)
        shape.copy_(self._times(self.identity.lerp(moments, self.shape_rate / 2), shape) * growth)
        memory["levels"].copy_(levels[:, :: len(self.weights) - 1])

    def review(self, memory: Memory, homes: Tensor, best: Tensor, generator: Generator) -> None:
        """Start each spent cloud again, at a random size, around one of `homes`."""
        centre, shape, record, stalls = (memory[k] for k in ("centre", "shape", "record", "stalls"))
        top, median = memory["levels"].T
        stalls.add_(1).masked_fill_(median < record, 0)
        record.copy_(record.minimum(median))
        spread, precision = median - top, 4 * torch.finfo(centre.dtype).eps
        extent = shape.abs().amax(1) / self.box.width
        spent = (
            (stalls > self.patience)
            | (spread <= precision * top.abs())
            | (top - best > HOPELESS * spread)
            | ~(extent > precision).any(1)
            | (extent.nan_to_num(posinf=0.0) > 4.0).any(1)
        )
        where, size = record.new_empty(2, self.count).uniform_(generator=generator)
        sizes = (0.01 ** size.square()).to(shape.dtype)[:, None, None]
        rows = spent[:, None, None]
        centre.copy_(homes[(where * len(homes)).long(), None].where(rows, centre))
        shape.copy_((self.whole_box * sizes).where(rows, shape))
        memory["path"].masked_fill_(rows, 0.0)
        record.masked_fill_(spent, math.inf)
        stalls.masked_fill_(spent, 0)

    def _times(self, rows: Tensor, shape: Tensor) -> Tensor:
        return rows @ shape if self.correlated else rows * shape
