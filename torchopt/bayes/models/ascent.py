"""Local maximisation of many small problems at once.

Each member has its own step and stops on its own, so one that is slow, or NaN, does not change
the others. SciPy would need a Python loop over the members, or one line search for them all.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from torchopt.bayes.space.domain import Domain

Score = Callable[[Tensor], Tensor]
# From points, and which of them are still of interest, to their values and gradients.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def with_gradient(score: Score) -> Callable[..., tuple[Tensor, Tensor]]:
    """Return a function that gives the values of `score` and their gradients, by autograd."""

    def objective(points: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            points = points.detach().requires_grad_()
            values = score(points)
            (gradient,) = torch.autograd.grad(values.sum(), points)
        return values.detach(), gradient

    return objective


def ascend(
    objective: Objective,
    points: Tensor,
    domain: Domain,
    radius: Tensor,
    iterations: int,
    tolerance: Tensor | float,
    anisotropy: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Maximise from `points` [..., d] by BFGS in a trust region, and return points and values.

    First steps have the length `radius` [...], times `anisotropy` [..., d] along each axis. A
    member stops when it expects to gain less than `tolerance`.
    """
    active = torch.ones_like(radius, dtype=torch.bool)
    values, gradient = objective(points, active)
    free = domain.feasible_directions(points, gradient)
    slope = vector_norm(free * anisotropy, dim=-1).clamp_min(1e-100)
    diagonal = ((radius / slope)[..., None] * anisotropy**2).expand_as(points)
    inverse = diagonal.diag_embed()  # of the Hessian, negated
    for _ in range(iterations):
        free = domain.feasible_directions(points, gradient)
        movable = free != 0
        step = domain.feasible_directions(points, vecdot(inverse, free[..., None, :]) * movable)
        step = step * (radius / vector_norm(step / anisotropy, dim=-1)).clamp_max(1)[..., None]
        active = vecdot(step, free) > tolerance
        if not active.any():
            break
        trial = domain.move(points, torch.where(active[..., None], step, 0))
        trial_values, trial_gradient = objective(trial, active)
        better = active & (trial_values > values)

        s, y = trial - points, (gradient - trial_gradient) * movable
        curvature = vecdot(s, y)
        is_curved = (active & (curvature > 0))[..., None, None]
        # Where a step found no curvature, the next one should be longer.
        longer = torch.where(better[..., None, None], 3 * inverse, inverse)
        inverse = torch.where(is_curved, _update(inverse, s, y, curvature), longer)

        length = vector_norm(step / anisotropy, dim=-1)
        radius = torch.where(better, torch.maximum(radius, 2 * length), 0.4 * length)
        values = torch.where(better, trial_values, values)
        points = torch.where(better[..., None], trial, points)
        gradient = torch.where(better[..., None], trial_gradient, gradient)
    return points, values


def _update(inverse: Tensor, s: Tensor, y: Tensor, curvature: Tensor) -> Tensor:
    """Return the BFGS update for a step `s` that changed the negated gradient by `y`."""
    image = vecdot(inverse, y[..., None, :])
    scaled = s / curvature[..., None]
    half = (0.5 * (curvature + vecdot(y, image)))[..., None] * scaled - image
    change = scaled[..., :, None] * half[..., None, :]
    return inverse + change + change.mT
