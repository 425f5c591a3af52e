"""A model for each outcome of the runs, and the regions that the search should avoid."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchopt.bayes.models.assumptions import Assumptions
from torchopt.bayes.models.boundary import Boundary
from torchopt.bayes.models.outcome import OutcomeModel
from torchopt.bayes.models.processes import cat_points
from torchopt.bayes.models.surrogate import Observations
from torchopt.bayes.space.goal import Goal
from torchopt.runtime.devices import require_memory

_CAUTION = 0.7  # a point is safe if a good run is this much nearer to it than any bad one


class ModelSet(dict[str, OutcomeModel]):
    """The model of each outcome, by name. Leading dimensions `...` are a study's replicates.

    Args:
        goal: The outcomes, with their aims and limits.
        x: The points [..., n, d] of the runs that are done, in the unit cube.
        y: Their outcomes [..., n, outcomes] in the user's units. Without a batch, those that were
            not measured are NaN.
        noise: The standard deviations of these, or NaN where they are unknown.
        failures: The points [..., f, d] of the runs that failed.
        assumptions: What the user fixed about the models.
        starts: What `next_starts` returned for earlier runs.
        max_observations: The most runs that one model may see.
    """

    def __init__(
        self,
        goal: Goal,
        x: Tensor,
        y: Tensor,
        noise: Tensor | None = None,
        failures: Tensor | None = None,
        assumptions: Assumptions | None = None,
        starts: Mapping[str, Any] | None = None,
        max_observations: int | None = None,
    ) -> None:
        self.goal, self.x = goal, x
        self.failures = x[..., :0, :] if failures is None else failures
        self._y, self._noise = y, torch.full_like(y, math.nan) if noise is None else noise
        count = min(x.shape[-2], max_observations or x.shape[-2])
        job = f"a model of {count:,} observations"
        require_memory(48 * count**2, x.device, job, "keep the most relevant ones")
        assumptions, floors = assumptions or Assumptions(), self._floors()
        for column, (name, outcome) in enumerate(goal.outcomes.items()):
            data = Observations(x, outcome.sign * y[..., column], self._noise[..., column])
            rows = (~torch.atleast_2d(data.y).isnan()).all(0).nonzero()[:, 0]
            start = (starts or {}).get(name)
            start = None if start is None else torch.as_tensor(start, dtype=x.dtype).to(x.device)
            own = replace(assumptions, expects_noise=outcome.aim is None)
            is_sole = outcome.aim is not None and not goal.uses_hypervolume
            model = OutcomeModel(outcome, data.part(rows), rows, own, start, floors[name], is_sole)
            self[name] = model.subsampled(max_observations) if max_observations else model

    def next_starts(self) -> dict[str, Tensor]:
        """Return each model's hyperparameters, rounded for storage, to start the next fit from."""
        starts = {name: model.surrogate.start for name, model in self.items() if model.has_model}
        return {
            name: each.nan_to_num(0, 0, 0).round(decimals=2)
            for name, each in starts.items()
            if each is not None
        }

    def measured(self, name: str) -> Tensor:
        """Return an outcome [..., n] of every run, in the user's units, or NaN."""
        return self._y[..., list(self).index(name)]

    @property
    def shows_noise(self) -> bool:
        """Whether noise was declared, or one point has given two values of an outcome."""
        for y in self._y.unbind(-1):
            runs = torch.cat([self.x, y[:, None]], 1)[~y.isnan()].tolist()
            if len({tuple(run[:-1]) for run in runs}) < len(set(map(tuple, runs))):
                return True
        return bool((self._noise > 0).any())

    @cached_property
    def is_saturated(self) -> Tensor:
        """Which runs [..., n] lie beyond a cliff in some outcome, as a penalty does."""
        found = torch.zeros_like(self._y[..., 0], dtype=torch.bool)
        for name, model in self.items():
            if model.has_model:
                _, _, warp, seen, _ = model.surrogate
                is_below = model.outcome.sign * self.measured(name) < warp.low
                found |= is_below & seen.any(-1, keepdim=True)
        return found

    @cached_property
    def bad_points(self) -> Tensor:
        """The points [..., k, d] of the runs that failed or are saturated.

        In a batch, a member with fewer than k is padded with points of its good runs.
        """
        count = int(self.is_saturated.sum(-1).max())
        rows = self.is_saturated.byte().argsort(descending=True, stable=True)[..., :count, None]
        return cat_points(self.failures, self.x.take_along_dim(rows, -2))

    def is_safe(self, points: Tensor) -> Tensor:
        """Tell which `points` [..., m, d] are expected neither to fail nor to be saturated.

        The runs say nothing against a change that none of them made, such as an untried category.
        """
        low, high = cat_points(self.x, self.failures).aminmax(dim=-2, keepdim=True)
        is_novel = ((low == high) & (points != low)).any(-1)
        return is_novel | (self._boundary.risk(points) <= _CAUTION)

    def _floors(self) -> dict[str, float]:
        """Return each outcome's worst signed value among the runs on the Pareto front.

        Values above it are never saturated, since a limit or another objective can call for them.
        """
        if len(self.goal.outcomes) == 1 or self._y.ndim > 2:
            return dict.fromkeys(self.goal.outcomes, math.inf)
        runs = [dict(zip(self.goal.outcomes, row, strict=True)) for row in self._y.tolist()]
        front = [runs[row] for row in self.goal.front(runs)]
        return {
            name: min((outcome.sign * run[name] for run in front), default=-math.inf)
            for name, outcome in self.goal.outcomes.items()
        }

    @cached_property
    @torch.inference_mode(False)
    def _boundary(self) -> Boundary:
        failed = self.is_saturated.new_ones(self.failures.shape[:-1])
        is_bad = torch.cat([self.is_saturated, failed], -1)
        return Boundary(cat_points(self.x, self.failures), is_bad)
