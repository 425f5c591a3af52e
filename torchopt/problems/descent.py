"""What moves cost at a local minimum. Problems take their default temperatures from that."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.steppers.fused.model import apply, propose
from torchopt.kernels.draws import below, draw
from torchopt.kernels.lanes import Array
from torchopt.kernels.launch import launch
from torchopt.kernels.rules import rule


def costs_after_descent(
    moves: Any, state: Tensor, sites: int, sweeps: int, variants: int = 1
) -> NDArray[np.float64]:
    """Take all moves that help, in place on the CPU, and return the cost of one at each site.

    Variants are drawn at random, but those whose costs are returned are even.
    """
    costs = torch.empty(sites, dtype=torch.float64, device="cpu")
    launch(_descend, Descent(moves, sweeps, variants, costs), state[None])
    return costs.numpy()


def typical_large(costs: NDArray[np.float64]) -> float:
    """The mean of sizes weighted by size: of several scales, it takes the largest."""
    shares = costs / costs.max()
    return float((shares * costs).sum() / shares.sum())


class Descent(NamedTuple):
    moves: Any
    sweeps: int
    variants: int
    costs: Array


@rule
def _descend(job: Descent, state: Array, chain: int, worker: int) -> None:
    for sweep in range(job.sweeps + 1):
        for site in range(len(job.costs)):
            variant = below(draw(sweep, site), job.variants) & (-1 if sweep < job.sweeps else -2)
            job.costs[site], move = propose(job.moves, state, site, variant)
            if job.costs[site] < 0 and sweep < job.sweeps:
                apply(job.moves, state, move)
