"""Expected hypervolume improvement: BoTorch's analytic criterion, on BoTorch's cells.

With independent outcomes it is a sum over cells of a product over objectives of the *reach*,
∫ P(utility > t) dt across the cell (Yang et al., 2019). It is evaluated here from the moments, and
in logarithms, so that outcomes may be warped or aimed at a value, and gradients never vanish.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from botorch.utils.multi_objective.box_decompositions import (
    FastNondominatedPartitioning,
    NondominatedPartitioning,
)
from botorch.utils.multi_objective.pareto import is_non_dominated
from botorch.utils.safe_math import logdiffexp
from torch import Tensor

from torchopt.bayes.criteria.improvement import log_expected_improvement
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.surrogate import Warp

_WIDE, _NARROW = 0.25, 0.1  # margins of the reference point, as shares of a range
_EXACT = 4  # objectives up to which the cells are few enough to list them all
_LOOSE = 50  # spreads below the front, past which a floor would make only its ends count
_FAR = 1e3  # spreads above the front, standing in for infinity


class ObjectiveModel(NamedTuple):
    """A model of a warped outcome, to be raised or else brought to a `target`."""

    posterior: Posterior
    warp: Warp
    target: float | None
    floor: float = -torch.inf  # the least utility that its limits allow

    def log_reach(self, points: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """[..., m, cells], between the utilities `low` and `high` [cells]."""
        mean, variance = (moment[..., None] for moment in self.posterior.at(points)[:2])

        def between(mean: Tensor, sd: Tensor, a: Tensor, b: Tensor) -> Tensor:
            above_a, above_b = (log_expected_improvement(mean - end, sd) for end in (a, b))
            return logdiffexp(above_b.minimum(above_a - 1e-12), above_a)

        if self.target is None:
            a, b = self.warp.apply(low), self.warp.apply(high)
            # The warp counts as straight across a cell. One with no top is mostly entered low down.
            entry = self.warp.slope(low.clamp(self.warp.worst, self.warp.top))
            stretch = ((high - low) / (b - a)).where(b < 10, 1 / entry)
            return between(mean, variance.sqrt(), a, b) + stretch.nan_to_num(1).log()
        # By symmetry the outcome is below its target, and the chance of overshooting is subtracted.
        mean, sd = -(self.warp.undo(mean) - self.target).abs(), self.warp.unit * variance.sqrt()
        low, high = low.clamp_max(0), high.clamp_max(0)
        near, over = between(mean, sd, low, high), between(mean, sd, -high, -low)
        return logdiffexp(over.minimum(near - 1e-12), near)


class HypervolumeImprovement:
    """Its logarithm [..., m] at points [..., m, d], over the `utilities` [n, objectives] so far.

    The reference point is at the objectives' floors. For want of one it lies beyond the worst run,
    which favours extending the front, or with `fills_front` just beyond the front's own ends, which
    favours its gaps.
    """

    def __init__(
        self, objectives: Sequence[ObjectiveModel], utilities: Tensor, fills_front: bool = False
    ) -> None:
        self._objectives = objectives
        front, units = utilities[is_non_dominated(utilities)], [o.warp.unit for o in objectives]
        ideal, spread = front.amax(0), torch.cat(units)
        worst = (front if fills_front else utilities).amin(0)
        margin, least_range = (_NARROW, 0.02 * spread) if fills_front else (_WIDE, spread)
        reference = worst - margin * (ideal - worst).maximum(least_range)
        floors = ideal.new_tensor([objective.floor for objective in objectives])
        reference = floors.where(floors > ideal - _LOOSE * spread, reference)
        if len(objectives) == 1:
            cells = torch.stack([ideal, ideal + torch.inf])[:, None]
        elif len(objectives) <= _EXACT:
            cells = FastNondominatedPartitioning(reference, front).get_hypercell_bounds()
        else:
            cells = NondominatedPartitioning(reference, front, 0.01).get_hypercell_bounds()
        self.low, self.high = cells[0], cells[1].minimum(ideal + _FAR * spread)

    def __call__(self, points: Tensor) -> Tensor:
        ends = zip(self._objectives, self.low.T, self.high.T, strict=True)
        reaches = [objective.log_reach(points, low, high) for objective, low, high in ends]
        return torch.stack(reaches).sum(0).logsumexp(-1)
