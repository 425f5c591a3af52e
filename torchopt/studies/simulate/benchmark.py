"""A study set up on a device, ready to run any range of its replicates."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.acquisitions.draws import Draws, Stream
from torchopt.bayes.models import Assumptions
from torchopt.runtime.progress import notice
from torchopt.studies.objectives.functions import Objective
from torchopt.studies.objectives.paths import Paths
from torchopt.studies.objectives.process import Process
from torchopt.studies.settings.study import Study
from torchopt.studies.simulate.known import KnownKernel
from torchopt.studies.simulate.searches import BoxSearch, PathSearch, Search
from torchopt.studies.simulate.trace import trace

# A maker of searches, their first choices, and the objectives' maxima and maximisers.
Deal = tuple[Callable[[], Search], Tensor, Tensor, Tensor]


class Benchmark:
    def __init__(self, study: Study, device: torch.device, device_was_named: bool = True) -> None:
        self.study, self.device = study, device
        objective, kernel, lengthscale = (
            study.objective,
            str(study.model.kernel),
            study.model.lengthscale,
        )
        scales = torch.tensor(lengthscale or math.nan, dtype=torch.float64, device="cpu")
        self._assumptions = Assumptions(kernel, scales)
        if isinstance(objective, Paths):
            points, true = objective.locations(), objective.describe()["lengthscale"]
            truth = believed = Process(objective.kernel, true, points, device)
            if not study.model.refit and (kernel, lengthscale) != (objective.kernel, true):
                believed = Process(kernel, scales.tolist(), points, device)
            self._deal = partial(self._on_paths, truth, believed, objective.noise)
        else:
            evaluate = objective if device_was_named else _wherever_it_runs(objective, device)
            self._deal = partial(self._on_box, objective, evaluate)

    @torch.no_grad()
    def run(self, replicates: range) -> dict[str, np.ndarray]:
        """The `trace` of each criterion as [replicates, criteria, ...], with the objectives'
        `maximum` [replicates] and `maximizers` [replicates, count, d], or NaN if unknown.

        Every criterion meets the same objectives, first points and random numbers.
        """
        draws = Draws(self.study.seed, replicates, self.device)
        new_search, first, maximum, maximizers = self._deal(draws)
        traces = [
            trace(new_search(), criterion, first, self.study.budget, draws)
            for criterion in self.study.criteria
        ]
        record = {name: torch.stack([each[name] for each in traces], 1) for name in traces[0]}
        record |= {"maximum": maximum, "maximizers": maximizers}
        return {name: tensor.contiguous().cpu().numpy() for name, tensor in record.items()}

    def _on_paths(self, truth: Process, believed: Process, noise: float, draws: Draws) -> Deal:
        points = truth.points
        paths = truth.paths(draws.branch(Stream.PATHS).normal(len(points)))
        keys = draws.branch(Stream.FIRST_POINTS).uniform(len(points))
        budget = self.study.budget
        errors = noise * draws.branch(Stream.NOISE).normal(budget) if noise else None

        def new_search() -> Search:
            if self.study.model.refit:
                return PathSearch(points, paths, self._assumptions, errors)
            return PathSearch(
                points, paths, KnownKernel(believed, len(paths), budget, noise), errors
            )

        maximum, peak = paths.max(1)
        return new_search, keys.topk(self.study.initial_points).indices, maximum, points[peak, None]

    def _on_box(self, objective: Objective, evaluate: Callable, draws: Draws) -> Deal:
        first = draws.branch(Stream.DESIGN).sobol(self.study.initial_points, objective.dimensions)
        maximum = math.nan if objective.optimum is None else objective.sign * objective.optimum
        maximizers = np.full((1, objective.dimensions), math.nan)
        if objective.optimizers is not None:
            low, high = objective.bounds.T
            maximizers = (objective.optimizers - low) / (high - low)
        return (
            partial(BoxSearch, evaluate, self._assumptions),
            first,
            first.new_full([len(first)], maximum),
            first.new_tensor(maximizers).expand(len(first), -1, -1),
        )


def _wherever_it_runs(objective: Objective, device: torch.device) -> Callable[[Tensor], Tensor]:
    if device.type == "cuda":
        try:
            objective(
                torch.full((2, objective.dimensions), 0.5, dtype=torch.float64, device=device)
            )
        except (RuntimeError, TypeError) as error:
            notice(f"{objective.name} is evaluated on the CPU; on {device} it gave: {error}")
            return lambda points: objective(points.cpu()).to(device)
    return objective
