"""The quadrature over an outcome that has not been seen yet."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torchopt.runtime.devices import Device
from torchopt.runtime.errors import whole_number


class Fantasies(NamedTuple):
    """Standard normal nodes [k], and weights [k] that sum to one."""

    nodes: Tensor
    weights: Tensor


def draw_fantasies(
    count: int, generator: torch.Generator | None = None, device: Device = "cpu"
) -> Fantasies:
    """Return `count` evenly spaced nodes, weighted by the normal density.

    A `generator` shifts them all by one random amount. Equally weighted nodes would leave out the
    tails, where much of an improvement lies.
    """
    count = whole_number("num_fantasies", count, 1)
    shift = 0.5
    if generator is not None:
        shift = float(
            torch.rand((), generator=generator, dtype=torch.float64, device=generator.device)
        )
    # With few nodes, a shorter reach balances the tails left out against the gaps left open.
    reach = min(5.0, math.sqrt(math.pi * count / 2))
    strata = torch.arange(count, dtype=torch.float64, device=device)
    nodes = (strata + shift) * (2 * reach / count) - reach
    return Fantasies(nodes, (-0.5 * nodes * nodes).softmax(0))
