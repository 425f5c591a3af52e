"""This module finds the constants in Doeblin's condition: P^l(x, y) ≥ α c(y) for all x and y."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.markov.linalg.powers import first_power, matrix_power
from torchopt.runtime.arrays import as_doubles
from torchopt.runtime.errors import InputError


class Doeblin(NamedTuple):
    """The constants in Doeblin's condition, Pˡ(x, y) ≥ α c(y), which proves convergence.

    Attributes:
        l: The number of steps; a tensor for a batch of chains.
        alpha: The mass that the laws from all starts have in common after `l` steps; likewise.
        c: The law of that common part.
    """

    l: Any  # noqa: E741
    alpha: Any
    c: Tensor

    def bound(self, n: Any) -> Tensor:
        """Return (1 − α)^⌊n / l⌋, which no start's distance to the stationary law exceeds.

        Args:
            n: Numbers of steps. The result has the batch's shape, followed by theirs.
        """
        steps = as_doubles("n", n, self.c.device)
        if not (steps >= 0).all():
            raise InputError("n must be 0 or more")
        shape = self.c.shape[:-1] + (1,) * steps.ndim
        length, alpha = (as_doubles("l", x, steps.device).reshape(shape) for x in self[:2])
        return torch.special.xlog1py((steps / length).floor(), -alpha).exp()


def smallest_length(matrix: Tensor, ergodic: Tensor) -> Tensor:
    """Return the least l at which some state can be reached from all, or 1 if there is none.

    It looks only at which entries are positive, since their values may underflow.
    """
    lengths = torch.ones_like(ergodic, dtype=torch.int64)
    lengths[ergodic] = first_power(
        (matrix > 0)[ergodic].float(),
        lambda pattern, _: pattern.amin(-2).amax(-1) > 0,
        lambda first, second: (first @ second).clamp_(max=1),
    ).long()
    return lengths


def best_minorant(matrix: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best α and its c for each chain's l. Where α is 0, c is the uniform law."""
    floor = matrix.new_empty(matrix.shape[:-1])
    for length in lengths.unique().tolist():
        floor[lengths == length] = matrix_power(matrix[lengths == length], length).amin(-2)
    alpha = floor.sum(-1, keepdim=True)
    return alpha[..., 0].clamp(max=1), torch.where(alpha > 0, floor / alpha, 1 / floor.shape[-1])
