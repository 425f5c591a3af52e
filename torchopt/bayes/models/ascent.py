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
    stretch: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Run BFGS in a trust region from `points` [..., d], with first steps of `radius` [...].

    A member stops when it expects to gain less than `tolerance`. Returns points and values.
    `stretch` [..., d] says how many times longer the steps along each axis should be.
    """
    active = torch.ones_like(radius, dtype=torch.bool)
    values, gradient = objective(points, active)
    slope = vector_norm(domain.slide(points, gradient) * stretch, dim=-1).clamp_min(1e-100)
    diagonal = ((radius / slope)[..., None] * stretch**2).expand_as(points)
    inverse = diagonal.diag_embed()  # of the Hessian, negated
    for _ in range(iterations):
        free = domain.slide(points, gradient)
        movable = free != 0
        step = domain.slide(points, vecdot(inverse, free[..., None, :]) * movable)
        step = step * (radius / vector_norm(step / stretch, dim=-1)).clamp_max(1)[..., None]
        active = vecdot(step, free) > tolerance
        if not active.any():
            break
        trial = domain.move(points, torch.where(active[..., None], step, 0))
        trial_values, trial_gradient = objective(trial, active)
        better = active & (trial_values > values)

        s, y = trial - points, (gradient - trial_gradient) * movable
        curvature = vecdot(s, y)
        bent = active & (curvature > 0)
        # A stretch with no curvature calls for longer steps.
        flat = torch.where(better[..., None, None], 3 * inverse, inverse)
        inverse = torch.where(bent[..., None, None], _update(inverse, s, y, curvature), flat)

        length = vector_norm(step / stretch, dim=-1)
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
