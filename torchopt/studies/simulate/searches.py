"""One criterion's search of an objective, by every replicate of a chunk at once.

A *choice* is a point [replicates, d] on a box, and a point's index [replicates] on paths.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import torch
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.acquisitions import Criterion, Draws, Iteration, ModelStep, Step, Stream
from torchopt.bayes.acquisitions.criterion import EI
from torchopt.bayes.search import next_point
from torchopt.bayes.space.domain import Domain
from torchopt.studies.simulate.botorch_criteria import best_of, best_point
from torchopt.studies.simulate.known import KnownKernel, KnownStep
from torchopt.studies.simulate.refits import Refits, seeded

# Relative, and no wider than rounding: EI has plateaus, on which a tolerance of 1e-9 changes the
# choice so often that the mean regret moves by 2%.
NEAR_TIE = 1e-14


class Search(ABC):
    """Learns from the results so far, and then makes the choices of a batch one after another."""

    @abstractmethod
    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points [replicates, d] and their true values [replicates]."""

    @abstractmethod
    def learn(self, choices: Tensor, y: Tensor) -> Tensor:
        """Update the model with all the choices so far and their outcomes `y`.

        Returns how many jitters [replicates] each model needed before it could be factored.
        """

    @abstractmethod
    def leaders(self) -> Tensor:
        """Return the evaluation [replicates] whose point has the best posterior mean, or -1."""

    @abstractmethod
    def prepare(self, iteration: Iteration, pending: Tensor) -> None:
        """Get ready to choose, while the `pending` choices [replicates, p, ...] await results."""

    @abstractmethod
    def choose(self, criterion: Criterion) -> Tensor:
        """Return the criterion's choice."""

    @abstractmethod
    def log_ei(self, choice: Tensor) -> Tensor:
        """Return the logarithm of the expected improvement [replicates] of a choice."""


class PathSearch(Search):
    """Searches each replicate's path. With noise, a point may be chosen again."""

    def __init__(self, points: Tensor, paths: Tensor, is_noisy: bool) -> None:
        self._points, self._paths, self._is_noisy = points, paths, is_noisy

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return self._points[choice], self._paths.gather(1, choice[:, None])[:, 0]

    def learn(self, choices: Tensor, y: Tensor) -> Tensor:
        self._seen, self._y = choices, y
        return self._update()

    def prepare(self, iteration: Iteration, pending: Tensor) -> None:
        self._iteration, self._pending = iteration, pending
        self._unseen = torch.ones_like(self._paths, dtype=torch.bool)
        if not self._is_noisy:
            self._unseen.scatter_(1, torch.cat([self._seen, pending], 1), False)
        self._steps = list(self._make_steps())

    def choose(self, criterion: Criterion) -> Tensor:
        if not criterion.is_class:
            scores = torch.cat([criterion.score(step) for step in self._steps])
            self._iteration.budget_was_read |= self._steps[0].iteration.budget_was_read
            return first_best(scores, self._unseen)
        chosen = torch.empty_like(self._seen[:, 0])
        for row, model in enumerate(self._botorch_models()):
            allowed = self._unseen[row].nonzero()[:, 0]
            points = (self._points[some] for some in (self._seen[row], self._pending[row], allowed))
            with seeded(self._iteration.root, row, self._iteration.evaluation):
                chosen[row] = allowed[best_of(criterion, model, *points)]
        return chosen

    def log_ei(self, choice: Tensor) -> Tensor:
        return torch.cat([step.log_ei for step in self._steps]).gather(1, choice[:, None])[:, 0]

    @abstractmethod
    def _update(self) -> Tensor:
        """Bring the model up to date, and return the retries of the fits."""

    @abstractmethod
    def _make_steps(self) -> Iterator[Step]:
        """Yield steps that together hold the replicates, in order."""

    @abstractmethod
    def _botorch_models(self) -> Iterator[Model]:
        """Yield each replicate's model."""


class KnownPathSearch(PathSearch):
    """Searches paths with a kernel that is never fitted."""

    def __init__(self, paths: Tensor, model: KnownKernel) -> None:
        super().__init__(model.process.points, paths, model.noise > 0)
        self._model = model

    def leaders(self) -> Tensor:
        return self._fitted().argmax(1)

    def _update(self) -> Tensor:
        for new in range(len(self._model.seen), self._seen.shape[1]):
            self._model.observe(self._seen[:, new], self._y[:, new])
        return torch.zeros_like(self._seen[:, 0])

    def _make_steps(self) -> Iterator[Step]:
        model = self._model.with_pending(self._pending)
        best = torch.cat([self._fitted(), model.mean.gather(1, self._pending)], 1).amax(1, True)
        x = self._points[self._seen]
        yield KnownStep(self._iteration, model, best, x, self._y, self._unseen)

    def _botorch_models(self) -> Iterator[Model]:
        return map(self._model.botorch_model, self._points[self._seen], self._y)

    def _fitted(self) -> Tensor:
        return self._model.mean.gather(1, self._seen) if self._is_noisy else self._y


class RefittedPathSearch(PathSearch):
    """Searches paths with a model that is fitted before every batch."""

    def __init__(self, points: Tensor, paths: Tensor, is_noisy: bool, refits: Refits) -> None:
        super().__init__(points, paths, is_noisy)
        self._refits = refits

    def leaders(self) -> Tensor:
        return self._refits.leaders()

    def _update(self) -> Tensor:
        return self._refits.fit(self._points[self._seen], self._y)

    def _make_steps(self) -> Iterator[Step]:
        for group in self._refits.groups:
            unseen = self._unseen[group.rows.view(-1)]
            improvement = group.improvement(self._points[self._pending])
            points = self._points.expand(len(unseen), -1, -1)
            yield ModelStep(improvement, group.iteration(self._iteration), points, unseen)

    def _botorch_models(self) -> Iterator[Model]:
        return (model for group in self._refits.groups for _, model, _, _ in group.members())


def first_best(scores: Tensor, allowed: Tensor) -> Tensor:
    """Return the allowed index [replicates] with the highest score; of near-ties, the lowest."""
    top = scores.masked_fill(~allowed, -math.inf).amax(-1, keepdim=True)
    tied = (scores >= top - NEAR_TIE * top.abs().nan_to_num(posinf=0)) & allowed
    return tied.byte().argmax(-1)


class BoxSearch(Search):
    """Searches a function on the unit cube, with the choices that the optimiser would make."""

    def __init__(self, objective: Callable[[Tensor], Tensor], refits: Refits) -> None:
        self._objective, self._refits = objective, refits

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return choice, self._objective(choice)

    def learn(self, choices: Tensor, y: Tensor) -> Tensor:
        return self._refits.fit(choices, y)

    def leaders(self) -> Tensor:
        return self._refits.leaders()

    def prepare(self, iteration: Iteration, pending: Tensor) -> None:
        self._iteration, self._pending = iteration, pending

    def choose(self, criterion: Criterion) -> Tensor:
        whole, pending = self._iteration, self._pending
        chosen = pending.new_empty(len(pending), pending.shape[2])
        for group in self._refits.groups:
            if criterion.is_class and group.model.has_model:
                for row, model, x, failures in group.members():
                    taken = torch.cat([pending[row], failures])
                    with seeded(whole.root, row, whole.evaluation):
                        chosen[row] = best_point(criterion, model, x, taken)
                continue
            iteration, rows = group.iteration(whole), group.rows
            cube = _ShiftedCube(iteration.draws, chosen.shape[1], rows.shape)
            rule = EI if criterion.is_class else criterion  # with no model, it only fills space
            points = next_point(group.models, cube, pending[rows], rule, iteration)
            assert points is not None  # a box is never exhausted
            chosen[rows] = points
            whole.budget_was_read |= iteration.budget_was_read
        return chosen

    def log_ei(self, choice: Tensor) -> Tensor:
        values = torch.zeros_like(choice[:, 0])
        for group in self._refits.groups:
            if group.model.has_model:
                points = choice[group.rows][..., None, :]
                values[group.rows] = group.improvement(self._pending).score(points)[..., 0]
        return values


class _ShiftedCube(Domain):
    """The unit cube, in which each replicate after the first has candidates of its own.

    With shared ones, a lucky candidate would help every replicate at once, and the confidence
    intervals would be too narrow.
    """

    def __init__(self, draws: Draws, dimensions: int, batch_shape: torch.Size) -> None:
        draws = draws.branch(0, Stream.CANDIDATES)
        first = Draws(draws.seed, range(1), draws.device).uniform(1, dimensions)
        self._shifts = (draws.uniform(1, dimensions) - first).view(*batch_shape, 1, dimensions)
        super().__init__(torch.zeros_like(first[0, 0]), torch.ones_like(first[0, 0]))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        return (super().sample(count, generator) + self._shifts).remainder_(1)
