"""A study set up on a device, ready to run any range of its replicates."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.acquisitions import Draws, Stream
from torchopt.bayes.models import Assumptions
from torchopt.runtime.progress import notice
from torchopt.studies.objectives.functions import Objective
from torchopt.studies.objectives.paths import Paths
from torchopt.studies.objectives.process import Process
from torchopt.studies.settings.study import Study
from torchopt.studies.simulate.known import KnownKernel
from torchopt.studies.simulate.refits import Refits
from torchopt.studies.simulate.searches import (
    BoxSearch,
    KnownPathSearch,
    RefittedPathSearch,
    Search,
)
from torchopt.studies.simulate.trace import Trace


class Tasks(NamedTuple):
    """The objectives of a chunk's replicates, which every criterion meets.

    Attributes:
        new_search: Returns a search of them that has seen nothing yet.
        first: The first choices [replicates, count, ...].
        maximum: The best values [replicates], or NaN if they are unknown.
        maximizers: The points [replicates, count, d] that have them, or NaN.
    """

    new_search: Callable[[], Search]
    first: Tensor
    maximum: Tensor
    maximizers: Tensor


class Simulation:
    """Runs a study's replicates on one device."""

    def __init__(self, study: Study, device: torch.device, device_was_named: bool = True) -> None:
        self.study, self.device = study, device
        objective, model = study.objective, study.model
        scales = torch.tensor(model.lengthscale or math.nan, dtype=torch.float64, device="cpu")
        self._assumptions = Assumptions(model.kernel or "matern52", scales, build=model.name)
        if isinstance(objective, Paths):
            points, true = objective.locations(), objective.describe()["lengthscale"]
            truth = believed = Process(objective.kernel, true, points, device)
            if not model.refit and (model.kernel, model.lengthscale) != (objective.kernel, true):
                believed = Process(str(model.kernel), scales.tolist(), points, device)
            self._tasks = partial(self._on_paths, truth, believed)
        else:
            evaluate = objective if device_was_named else _wherever_it_runs(objective, device)
            self._tasks = partial(self._on_box, objective, evaluate)

    @torch.no_grad()
    def run(self, replicates: range) -> dict[str, np.ndarray]:
        """Run every criterion on these replicates, and return their records and the optima.

        The arrays are [replicates, criteria, ...]. Every criterion meets the same objectives, first
        points and random numbers.
        """
        study, draws = self.study, Draws(self.study.seed, replicates, self.device)
        tasks, noise = self._tasks(draws), study.objective.noise
        errors = noise * draws.branch(Stream.NOISE).normal(study.budget) if noise else None
        records = []
        for criterion in study.criteria:
            trace = Trace(tasks.new_search(), tasks.first, errors, study.budget, draws)
            records.append(trace.run(criterion, study.batch))
        record = {name: torch.stack([each[name] for each in records], 1) for name in records[0]}
        record |= {"maximum": tasks.maximum, "maximizers": tasks.maximizers}
        return {name: tensor.contiguous().cpu().numpy() for name, tensor in record.items()}

    def _on_paths(self, truth: Process, believed: Process, draws: Draws) -> Tasks:
        study, points, noise = self.study, truth.points, self.study.objective.noise
        paths = truth.paths(draws.branch(Stream.PATHS).normal(len(points)))
        first = draws.branch(Stream.FIRST_POINTS).uniform(len(points)).topk(study.initial_points)

        def new_search() -> Search:
            if study.model.refit:
                refits = Refits(self._assumptions, draws)
                return RefittedPathSearch(points, paths, noise > 0, refits)
            return KnownPathSearch(paths, KnownKernel(believed, len(paths), study.budget, noise))

        maximum, peak = paths.max(1)
        return Tasks(new_search, first.indices, maximum, points[peak, None])

    def _on_box(
        self, objective: Objective, evaluate: Callable[[Tensor], Tensor], draws: Draws
    ) -> Tasks:
        first = draws.branch(Stream.DESIGN).sobol(self.study.initial_points, objective.dimensions)
        maximum = math.nan if objective.optimum is None else objective.sign * objective.optimum
        maximizers = np.full((1, objective.dimensions), math.nan)
        if objective.optimizers is not None:
            low, high = objective.bounds.T
            maximizers = (objective.optimizers - low) / (high - low)
        return Tasks(
            lambda: BoxSearch(evaluate, Refits(self._assumptions, draws)),
            first,
            first.new_full([len(first)], maximum),
            first.new_tensor(maximizers).expand(len(first), -1, -1),
        )


def _wherever_it_runs(objective: Objective, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return the objective. If it fails on `device`, wrap it to run on the other: CPU or GPU."""
    if objective.code and torch.cuda.is_available():
        centre = torch.full((2, objective.dimensions), 0.5, dtype=torch.float64, device=device)
        try:
            objective(centre)
        except (RuntimeError, TypeError) as error:
            other = "cpu" if centre.is_cuda else "cuda"
            notice(f"{objective.name} is evaluated on {other}; on {device} it gave: {error}")
            return lambda points: objective(points.to(other)).to(device)
    return objective
