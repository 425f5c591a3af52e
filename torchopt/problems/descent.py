"""What moves cost at a local minimum. Problems take their default temperatures from that."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.engines.fused.model import apply, propose
from torchopt.kernels.lanes import Array
from torchopt.kernels.launch import launch
from torchopt.kernels.rules import rule


def costs_after_descent(moves: Any, state: Tensor, sites: int, sweeps: int) -> NDArray[np.float64]:
    """The cost of each site's one move, after `sweeps` of taking all that help. On the CPU."""
    costs = torch.empty(sites, dtype=torch.float64, device="cpu")
    launch(_descend, Descent(moves, sweeps, costs), state[None].clone())
    return costs.numpy()


def typical_large(costs: NDArray[np.float64]) -> float:
    """The mean of sizes weighted by size: of several scales, it takes the largest."""
    shares = costs / costs.max()
    return float((shares * costs).sum() / shares.sum())


class Descent(NamedTuple):
    moves: Any
    sweeps: int
    costs: Array


@rule
def _descend(job: Descent, state: Array, chain: int, worker: int) -> None:
    for sweep in range(job.sweeps + 1):
        for site in range(len(job.costs)):
            job.costs[site], move = propose(job.moves, state, site, 0)
            if job.costs[site] < 0 and sweep < job.sweeps:
                apply(job.moves, state, move)
