"""One criterion's search of a function, by every replicate. A choice is a point [replicates, d]."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.box import Box
from torchopt.bayes.lookahead import Lookahead
from torchopt.bayes.posterior import Posterior
from torchopt.bayes.search import Scored, Survey, survey, survey_improvement
from torchopt.studies.criteria import Criterion, random
from torchopt.studies.draws import Stream
from torchopt.studies.improvement import ei, two_step_criterion, two_step_ei
from torchopt.studies.refitted import FittedStep, Refitted
from torchopt.studies.steps import Step, Turn

_THINNING = 8  # of EI's candidates, for criteria that need a finite set


class BoxSearch:
    def __init__(self, objective: Callable[[Tensor], Tensor], model: Refitted) -> None:
        self._objective, self._model = objective, model
        self._decision: _Decision

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return choice, self._objective(choice)

    def learn(self, turn: Turn, choices: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        posterior, retries = self._model.fit(x, y)
        self._decision = _Decision(turn, posterior)
        return retries

    def choose(self, criterion: Criterion) -> Tensor:
        return self._decision.maximize(criterion)

    def log_ei(self, choice: Tensor) -> Tensor:
        return self._decision.step(choice[:, None]).log_ei[:, 0]


class _Decision:
    def __init__(self, turn: Turn, posterior: Posterior) -> None:
        self.turn, self.posterior, self.best = turn, posterior, posterior.incumbent()
        dimensions = posterior.x.shape[-1]
        self.box = _ShiftedCube(turn.draws.branch(0, Stream.CANDIDATES).uniform(dimensions))

    def step(self, points: Tensor) -> Step:
        return FittedStep(self.turn, self.posterior, self.best, points)

    def maximize(self, criterion: Criterion) -> Tensor:
        generator = self.turn.draws.shared()
        if criterion.function is random:
            return self.box.sample(1, generator)[:, 0]
        if criterion.function is ei:
            return self.improvement.peaks.best()[0]
        if criterion.function is two_step_ei:
            two_step = two_step_criterion(generator, self.best.device, **criterion.options)
            return Lookahead(self.posterior, self.best, two_step, self.box).maximize(generator)[0]

        def score(points: Tensor) -> Tensor:
            return criterion.score(self.step(points))

        if self._can_climb(criterion):
            return survey(score, self.posterior, self.box, generator).peaks.best()[0]
        candidates, peaks = self.improvement
        points = torch.cat([peaks.points, candidates.best_of_groups(_THINNING).points], 1)
        return Scored(points, score(points)).best()[0]

    @cached_property
    def improvement(self) -> Survey:
        return survey_improvement(self.posterior, self.best, self.box, self.turn.draws.shared())

    def _can_climb(self, criterion: Criterion) -> bool:
        """Whether the criterion is a differentiable function of one point at a time."""
        points = self.box.sample(2, self.turn.draws.shared())
        criterion.score(self.step(points))
        if not self.turn.is_pointwise:
            return False
        try:
            with torch.enable_grad():
                return criterion.score(self.step(points.requires_grad_())).requires_grad
        except RuntimeError:  # it has just run without gradients, so they are the cause
            return False


class _ShiftedCube(Box):
    """The unit cube, in which each replicate has candidates of its own.

    With shared ones, a lucky candidate would help every replicate at once, and the confidence
    intervals would be too narrow.
    """

    def __init__(self, shifts: Tensor) -> None:
        super().__init__(torch.zeros_like(shifts[0]), torch.ones_like(shifts[0]))
        self._shifts = shifts

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        return (super().sample(count, generator) + self._shifts[:, None]).frac_()
