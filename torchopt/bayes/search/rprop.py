"""Rprop, a local maximiser for sets of points that count very unequally in their value."""

import torch
from torch import Tensor

from torchopt.bayes.models.ascent import Score, with_gradient
from torchopt.bayes.space.domain import Domain


def climb(
    score: Score, points: Tensor, domain: Domain, steps: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """Run Rprop on sets of points [..., m, d] that share one value [...], from `steps`.

    It reads only the gradient's signs, so it suits points whose weights in the value differ by
    many orders of magnitude. Returns the best sets met and their values.
    """
    objective = with_gradient(score)
    best_values, gradient = objective(points)
    best, previous = points, torch.zeros_like(points)
    for _ in range(iterations):
        signs = domain.feasible_directions(points, gradient).sign()
        turn = signs * previous
        steps = steps * torch.where(turn < 0, 0.5, 1 + 0.3 * turn)
        moved = domain.move(points, steps * signs)
        refused = (moved == points).all(-1, keepdim=True)
        points, previous = moved, torch.where(refused, -signs, signs * (turn >= 0))
        values, gradient = objective(points)
        better = values > best_values
        best = torch.where(better[..., None, None], points, best)
        best_values = torch.where(better, values, best_values)
    return best, best_values
