"""One criterion's search of an objective, by every replicate at once."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from torchopt.bayes.acquisitions import (
    Criterion,
    Draws,
    Iteration,
    ModelStep,
    Step,
    Stream,
    improvement_of,
)
from torchopt.bayes.models import Assumptions, ModelSet
from torchopt.bayes.models.outcome import differ
from torchopt.bayes.search import next_point
from torchopt.bayes.space.domain import Domain
from torchopt.bayes.space.goal import Goal
from torchopt.studies.simulate.known import KnownKernel, KnownStep

# Relative, and no wider than rounding: EI has plateaus, on which a tolerance of 1e-9 changes the
# choice so often that the mean regret moves by 2%.
NEAR_TIE = 1e-14


class Search(Protocol):
    errors: Tensor | None
    leader: Tensor  # with errors: the evaluation [replicates] that the model now recommends

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        """The points [replicates, d] and their values [replicates]."""

    def learn(self, iteration: Iteration, choices: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        """Take in all the data so far. Returns the retries [replicates] that fitting took."""

    def choose(self, criterion: Criterion) -> Tensor: ...

    def log_ei(self, choice: Tensor) -> Tensor: ...


class PathSearch:
    """A choice is a point's index [replicates]. The model is known, or else refitted.

    Evaluation t is seen with the error `errors[:, t]`, if there are any. Points may then repeat.
    """

    def __init__(
        self, points: Tensor, paths: Tensor, model: KnownKernel | Assumptions, errors: Tensor | None
    ) -> None:
        self.errors = errors
        self._points, self._paths, self._model = points, paths, model
        self._unseen = torch.ones_like(paths, dtype=torch.bool)
        self._start: Tensor | None = None
        self._step: Step

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return self._points[choice], self._paths.gather(1, choice[:, None])[:, 0]

    def learn(self, iteration: Iteration, choices: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        seen = torch.stack(choices, 1)
        if self.errors is None:
            self._unseen.scatter_(1, seen, False)
        else:
            y = y + self.errors[:, : len(choices)]
        if isinstance(self._model, KnownKernel):
            for new in range(len(self._model.seen), len(choices)):
                self._model.observe(choices[new], y[:, new])
            means = y if self.errors is None else self._model.mean.gather(1, seen)
            best, self.leader = means.max(1)
            self._step = KnownStep(iteration, self._model, best[:, None], x, y, self._unseen)
            return torch.zeros_like(choices[0])
        models = _models(x, y, x[:, :0], self._model, self._start)
        improvement = improvement_of(models, Domain.unit(x.shape[-1], x.device), x[:, :0])
        posterior, points = improvement.posterior, self._points.expand(len(y), -1, -1)
        self._start, self.leader = models.next_starts().get("value"), posterior.fitted().argmax(-1)
        self._step = ModelStep(improvement, iteration, points, self._unseen)
        return posterior.retries

    def choose(self, criterion: Criterion) -> Tensor:
        return first_best(criterion.at(self._step.iteration).score(self._step), self._unseen)

    def log_ei(self, choice: Tensor) -> Tensor:
        return self._step.log_ei.gather(1, choice[:, None])[:, 0]


def first_best(scores: Tensor, allowed: Tensor) -> Tensor:
    """The allowed index [replicates] with the highest score; of near-ties, the lowest."""
    top = scores.masked_fill(~allowed, -math.inf).amax(-1, keepdim=True)
    tied = (scores >= top - NEAR_TIE * top.abs().nan_to_num(posinf=0)) & allowed
    return tied.byte().argmax(-1)


class BoxSearch:
    """A choice is the point [replicates, d] that the optimiser would ask for.

    Replicates that have had equally many failures make up a batch.
    """

    errors: Tensor | None = None
    leader: Tensor

    def __init__(self, objective: Callable[[Tensor], Tensor], assumptions: Assumptions) -> None:
        self._objective, self._assumptions = objective, assumptions
        self._start: Tensor | None = None

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return choice, self._objective(choice)

    def learn(self, iteration: Iteration, choices: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        failed = y.isnan()
        order, counts = failed.byte().argsort(stable=True), failed.sum(1)
        x, y = x.take_along_dim(order[..., None], 1), y.gather(1, order)
        kinds = 2 * counts + differ(
            y.where(~failed.gather(1, order), y[:, :1]).nan_to_num()[..., None]
        )
        self._iteration, self._like, self._batches = iteration, x[:, 0], []
        retries = torch.zeros_like(counts, dtype=torch.int8)
        for kind in kinds.unique().tolist():
            rows, n = (kinds == kind).nonzero()[:, 0], y.shape[1] - kind // 2
            start = None if self._start is None else self._start[:, rows]
            state = _models(x[rows, :n], y[rows, :n], x[rows, n:], self._assumptions, start)
            self._batches.append((rows, state))
            if (start := state.next_starts().get("value")) is not None:
                if self._start is None:
                    self._start = start.new_full((len(start), len(y), start.shape[2]), math.nan)
                self._start[:, rows], retries[rows] = start, state["value"].posterior.retries
        return retries

    def choose(self, criterion: Criterion) -> Tensor:
        chosen = torch.empty_like(self._like)
        for rows, state in self._batches:
            iteration = replace(self._iteration, root=replace(self._iteration.root, rows=rows))
            cube = _ShiftedCube(iteration.draws, chosen.shape[1])
            points = next_point(state, cube, state.x[:, :0], criterion, iteration)
            assert points is not None  # a box is never exhausted
            chosen[rows] = points
            self._iteration.budget_was_read |= iteration.budget_was_read
        return chosen

    def log_ei(self, choice: Tensor) -> Tensor:
        values = torch.zeros_like(choice[:, 0])
        for rows, state in self._batches:
            if state["value"].has_model:
                cube = Domain.unit(choice.shape[1], choice.device)
                improvement = improvement_of(state, cube, state.x[:, :0])
                values[rows] = improvement.score(choice[rows, None])[:, 0]
        return values


def _models(
    x: Tensor, y: Tensor, failures: Tensor, assumptions: Assumptions, start: Tensor | None
) -> ModelSet:
    return ModelSet(
        Goal("maximize"), x, y[..., None], None, failures, assumptions, {"value": start}
    )


class _ShiftedCube(Domain):
    """The unit cube, in which each replicate after the first has candidates of its own.

    With shared ones, a lucky candidate would help every replicate at once, and the confidence
    intervals would be too narrow.
    """

    def __init__(self, draws: Draws, dimensions: int) -> None:
        draws = draws.branch(0, Stream.CANDIDATES)
        first = Draws(draws.seed, range(1), draws.device).uniform(1, dimensions)
        self._shifts = draws.uniform(1, dimensions) - first
        super().__init__(torch.zeros_like(first[0, 0]), torch.ones_like(first[0, 0]))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        return (super().sample(count, generator) + self._shifts).remainder_(1)
