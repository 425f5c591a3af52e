"""Expected hypervolume improvement: BoTorch's analytic criterion, on BoTorch's cells.

With independent outcomes it is a sum over cells of a product over objectives of the expected
*overlap*, ∫ P(utility > t) dt across the cell (Yang et al., 2019). It is evaluated here from the
moments and in logarithms, so outcomes may be warped or have a target, and gradients never vanish.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from botorch.utils.multi_objective.box_decompositions import (
    FastNondominatedPartitioning,
    NondominatedPartitioning,
)
from botorch.utils.multi_objective.pareto import is_non_dominated
from botorch.utils.safe_math import logdiffexp
from torch import Tensor

from torchopt.bayes.acquisitions.base import Acquisition, SearchHints
from torchopt.bayes.acquisitions.normal import log_expected_improvement
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.warps import Warp

_WIDE, _NARROW = 0.25, 0.1  # margins of the reference point, as shares of a range
_EXACT = 4  # objectives up to which the cells are few enough to list them all
_LOOSE = 50  # spreads below the front, past which a floor would make only its ends count
_FAR = 1e3  # spreads above the front, standing in for infinity


class Objective(NamedTuple):
    """The model of a warped outcome that is to be raised, or else brought to a `target`."""

    posterior: Posterior
    warp: Warp
    target: float | None
    floor: float = -torch.inf  # the least utility that its limits allow

    def utility(self, points: Tensor) -> Tensor:
        """Return the utility [m] of the outcome that is predicted at `points`."""
        outcome = self.warp.undo(self.posterior.marginals(points)[0])
        return outcome if self.target is None else -(outcome - self.target).abs()

    def log_overlap(self, points: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Return how much of each cell's side a run at each point is expected to cover.

        The sides reach from the utilities `low` to `high` [cells]. The result is a logarithm, of
        shape [..., m, cells].
        """
        mean, variance = (moment[..., None] for moment in self.posterior.at(points)[:2])

        def between(mean: Tensor, sd: Tensor, a: Tensor, b: Tensor) -> Tensor:
            above_a, above_b = (log_expected_improvement(mean - end, sd) for end in (a, b))
            return logdiffexp(above_b.minimum(above_a - 1e-12), above_a)

        if self.target is None:
            a, b = self.warp.apply(low), self.warp.apply(high)
            # The warp counts as straight across a cell. One with no top is mostly entered low down.
            slope = ((high - low) / (b - a)).where(b < 10, 1 / self.warp.slope(low))
            return between(mean, variance.sqrt(), a, b) + slope.nan_to_num(1).log()
        # By symmetry the outcome is below its target, and the chance of overshooting is subtracted.
        mean, sd = -(self.warp.undo(mean) - self.target).abs(), self.warp.unit * variance.sqrt()
        low, high = low.clamp_max(0), high.clamp_max(0)
        near, over = between(mean, sd, low, high), between(mean, sd, -high, -low)
        return logdiffexp(over.minimum(near - 1e-12), near)


@dataclass(frozen=True)
class HypervolumeImprovement(Acquisition):
    """The expected volume that a point adds to the region that the front dominates.

    Attributes:
        objectives: The models of the objectives.
        cells: The lower and upper corners [2, cells, objectives] of what is not dominated yet.
        runs: The points [n, d] that were evaluated or are pending.
        merit: Their ranking [n], in which those of the front come first.
        log_weight: The log probability of meeting the limits, if there are any.
    """

    objectives: Sequence[Objective]
    cells: Tensor
    runs: Tensor
    merit: Tensor
    log_weight: Callable[[Tensor], Tensor] | None = None

    def score(self, points: Tensor) -> Tensor:
        sides = zip(self.objectives, *self.cells.mT, strict=True)
        overlaps = [objective.log_overlap(points, low, high) for objective, low, high in sides]
        volume = torch.stack(overlaps).sum(0).logsumexp(-1)
        return volume if self.log_weight is None else volume + self.log_weight(points)

    @property
    def hints(self) -> SearchHints:
        return SearchHints(self.runs, self.merit, self.objectives[0].posterior.anisotropy)


def open_cells(objectives: Sequence[Objective], utilities: Tensor, fills_front: bool) -> Tensor:
    """Split the region that no run dominates into boxes, and return their two corners.

    The runs have the `utilities` [n, objectives], and the result is [2, cells, objectives]. The
    reference point is at the objectives' limits. For want of one it lies beyond the worst run,
    which favours extending the front, or with `fills_front` just beyond the front's own ends, which
    favours its gaps.
    """
    front = utilities[is_non_dominated(utilities)]
    ideal, spread = front.amax(0), torch.stack([o.warp.unit.reshape(()) for o in objectives])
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
    return cells.minimum(ideal + _FAR * spread)
