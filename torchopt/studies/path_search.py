"""One criterion's search of a batch of sample paths. A choice is a point's index [replicates]."""

import math

import torch
from torch import Tensor

from torchopt.studies.criteria import Criterion
from torchopt.studies.known import KnownKernel, KnownStep
from torchopt.studies.refitted import FittedStep, Refitted
from torchopt.studies.steps import Step, Turn

# Relative, and no wider than rounding: EI has plateaus, on which a tolerance of 1e-9 changes the
# choice so often that the mean regret moves by 2%.
NEAR_TIE = 1e-14


def first_best(scores: Tensor, allowed: Tensor) -> Tensor:
    """The allowed index [replicates] with the highest score; of near-ties, the lowest."""
    top = scores.masked_fill(~allowed, -math.inf).amax(-1, keepdim=True)
    tied = (scores >= top - NEAR_TIE * top.abs().nan_to_num(posinf=0)) & allowed
    return tied.byte().argmax(-1)


class PathSearch:
    def __init__(self, points: Tensor, paths: Tensor, model: KnownKernel | Refitted) -> None:
        self._points, self._paths, self._model = points, paths, model
        self._unseen = torch.ones_like(paths, dtype=torch.bool)
        self._step: Step

    def evaluate(self, choice: Tensor) -> tuple[Tensor, Tensor]:
        return self._points[choice], self._paths.gather(1, choice[:, None])[:, 0]

    def learn(self, turn: Turn, choices: list[Tensor], x: Tensor, y: Tensor) -> Tensor | int:
        self._unseen.scatter_(1, torch.stack(choices, 1), False)
        if isinstance(self._model, Refitted):
            posterior, retries = self._model.fit(x, y)
            points = self._points.expand(len(y), -1, -1)
            self._step = FittedStep(turn, posterior, posterior.incumbent(), points, self._unseen)
            return retries
        for new in range(len(self._model.seen), len(choices)):
            self._model.observe(choices[new], y[:, new])
        self._step = KnownStep(turn, self._model, y.amax(1, keepdim=True), self._unseen)
        return 0

    def choose(self, criterion: Criterion) -> Tensor:
        return first_best(criterion.score(self._step), self._unseen)

    def log_ei(self, choice: Tensor) -> Tensor:
        return self._step.log_ei.gather(1, choice[:, None])[:, 0]
