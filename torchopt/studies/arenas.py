"""A study set up on a device, ready to run any range of its replicates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.runtime.progress import notice
from torchopt.studies.box_search import BoxSearch
from torchopt.studies.draws import Draws, Stream
from torchopt.studies.functions import Objective
from torchopt.studies.known import KnownKernel
from torchopt.studies.path_search import PathSearch
from torchopt.studies.paths import Paths
from torchopt.studies.process import Process
from torchopt.studies.refitted import Refitted
from torchopt.studies.study import Study
from torchopt.studies.trace import Search, trace

Record = dict[str, np.ndarray]
"""The `trace` of each criterion as [replicates, criteria, ...], with the `maximum` [replicates]
and the `maximizers` [replicates, count, d] of the objectives, or NaN where they are unknown."""


def set_up(study: Study, device: torch.device, device_was_named: bool = True) -> "Arena":
    if isinstance(study.objective, Paths):
        return PathArena(study, study.objective, device)
    return BoxArena(study, study.objective, device, device_was_named)


class Arena(ABC):
    def __init__(self, study: Study, device: torch.device) -> None:
        self.study, self.device = study, device
        self.kernel: Any = study.model.kernel
        self.lengthscale: Any = study.model.lengthscale

    @torch.no_grad()
    def run(self, replicates: range) -> Record:
        """Every criterion meets the same objectives, first points and random numbers."""
        draws = Draws(self.study.seed, replicates, self.device)
        new_search, first, maximum, maximizers = self._deal(draws)
        traces = [
            trace(new_search(), criterion, first, self.study.budget, draws)
            for criterion in self.study.criteria
        ]
        record = {name: torch.stack([each[name] for each in traces], 1) for name in traces[0]}
        record |= {"maximum": maximum, "maximizers": maximizers}
        return {name: tensor.contiguous().cpu().numpy() for name, tensor in record.items()}

    @abstractmethod
    def _deal(self, draws: Draws) -> tuple[Callable[[], Search], Tensor, Tensor, Tensor]:
        """A maker of searches, their first choices, and the objectives' maxima and maximisers."""


class PathArena(Arena):
    def __init__(self, study: Study, paths: Paths, device: torch.device) -> None:
        super().__init__(study, device)
        points, true = paths.locations(), (paths.kernel, paths.describe()["lengthscale"])
        self.truth = self.believed = Process(*true, points, device)
        if not study.model.refit and (self.kernel, self.lengthscale) != true:
            self.believed = Process(self.kernel, self.lengthscale, points, device)

    def _deal(self, draws: Draws) -> tuple[Callable[[], Search], Tensor, Tensor, Tensor]:
        points = self.truth.points
        paths = self.truth.paths(draws.branch(Stream.PATHS).normal(len(points)))
        keys = draws.branch(Stream.FIRST_POINTS).uniform(len(points))

        def new_search() -> Search:
            if self.study.model.refit:
                return PathSearch(points, paths, Refitted(self.kernel, self.lengthscale))
            known = KnownKernel(self.believed, len(paths), self.study.budget)
            return PathSearch(points, paths, known)

        maximum, peak = paths.max(1)
        first = keys.topk(self.study.initial_points).indices
        return new_search, first, maximum, points[peak, None]


class BoxArena(Arena):
    def __init__(
        self, study: Study, objective: Objective, device: torch.device, device_was_named: bool
    ) -> None:
        super().__init__(study, device)
        self.objective = objective
        self.evaluate: Callable[[Tensor], Tensor] = objective
        if device.type == "cuda" and not device_was_named:
            centres = torch.full((2, objective.dimensions), 0.5, dtype=torch.float64, device=device)
            try:
                objective(centres)
            except (RuntimeError, TypeError) as error:
                notice(f"{objective.name} is evaluated on the CPU; on {device} it gave: {error}")
                self.evaluate = lambda points: objective(points.cpu()).to(device)

    def _deal(self, draws: Draws) -> tuple[Callable[[], Search], Tensor, Tensor, Tensor]:
        objective, count = self.objective, self.study.initial_points
        keys, offsets = (
            draws.branch(Stream.FIRST_POINTS).uniform(2, count, objective.dimensions).unbind(1)
        )
        latin_hypercube = (keys.argsort(1) + offsets) / count

        maximum = math.nan if objective.optimum is None else objective.sign * objective.optimum
        maximizers = np.full((1, objective.dimensions), math.nan)
        if objective.optimizers is not None:
            low, high = objective.bounds.T
            maximizers = (objective.optimizers - low) / (high - low)
        return (
            lambda: BoxSearch(self.evaluate, Refitted(self.kernel, self.lengthscale)),
            latin_hypercube,
            keys.new_full([len(keys)], maximum),
            keys.new_tensor(maximizers).expand(len(keys), -1, -1),
        )
