"""The optimiser's models, fitted afresh to every replicate of a chunk."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import torch
from botorch.models.model import Model
from torch import Tensor

from torchopt.bayes.acquisitions import Draws, Iteration, Stream, improvement_of
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.models import Assumptions, ModelSet
from torchopt.bayes.models.outcome import OutcomeModel, varies
from torchopt.bayes.space.domain import Domain
from torchopt.bayes.space.goal import Goal
from torchopt.runtime.seeds import derive_seed

_GLOBAL_STREAM = max(Stream) + 1
_GOAL = Goal("maximize")
(_OUTCOME,) = _GOAL.outcomes


@dataclass(frozen=True)
class Group:
    """Replicates whose data have one shape, so that their models make up a batch.

    Attributes:
        rows: Their places in the chunk. A lone index, which drops the batch dimension from what it
            selects, stands for one replicate with a model of the user's own.
        order: Their evaluations [..., n], with those that gave a value first.
        models: Their models.
    """

    rows: Tensor
    order: Tensor
    models: ModelSet

    @property
    def model(self) -> OutcomeModel:
        return self.models[_OUTCOME]

    def iteration(self, whole: Iteration) -> Iteration:
        """Return the chunk's iteration, with the random numbers of these replicates."""
        return replace(whole, root=replace(whole.root, rows=self.rows.view(-1)))

    def improvement(self, pending: Tensor) -> ExpectedImprovement:
        """Return the expected improvement, given the `pending` points [replicates, p, d]."""
        cube = Domain.unit(pending.shape[-1], pending.device)
        return improvement_of(self.models, cube, pending[self.rows])

    def members(self) -> Iterator[tuple[int, Model, Tensor, Tensor]]:
        """Yield each replicate's row, BoTorch model, observed points and failed points."""
        x, failures = self.models.x, self.models.failures
        if not self.rows.ndim:
            yield int(self.rows), self.model.botorch_model(), x, failures
        else:
            for member, row in enumerate(self.rows.tolist()):
                yield row, self.model.botorch_model(member), x[member], failures[member]

    def leaders(self) -> Tensor:
        """Return the evaluation [...] whose point has the best posterior mean, or -1 if none."""
        model = self.model
        if not (merit := model.data.y).shape[-1]:
            return torch.full_like(self.rows, -1)
        if model.has_model:
            merit = model.denoised(model.data.x, model.data.y)
        return self.order.take_along_dim(merit.argmax(-1, keepdim=True), -1)[..., 0]


class Refits:
    """Fits a model to each replicate, in batches, starting from its last hyperparameters."""

    def __init__(self, assumptions: Assumptions, draws: Draws) -> None:
        self.groups: list[Group] = []
        self._assumptions, self._draws = assumptions, draws
        self._start: Tensor | None = None

    def fit(self, x: Tensor, y: Tensor) -> Tensor:
        """Fit the values `y` [replicates, n], in which NaN is a failure.

        Returns how many jitters [replicates] each model needed before it could be factored.
        """
        order = y.isnan().byte().argsort(stable=True)
        x, y = x.take_along_dim(order[..., None], 1), y.gather(1, order)
        retries, self.groups = torch.zeros_like(order[:, 0], dtype=torch.int8), []
        for rows, n in self._batches(y):
            starts = None if self._start is None else {_OUTCOME: self._start[:, rows]}
            good, values, failed = x[rows, :n], y[rows, :n, None], x[rows, n:]
            models = ModelSet(_GOAL, good, values, None, failed, self._assumptions, starts)
            self.groups.append(group := Group(rows, order[rows], models))
            if group.model.has_model:
                with nullcontext() if rows.ndim else seeded(self._draws, int(rows), y.shape[1]):
                    retries[rows] = group.model.posterior.retries
            if (start := models.next_starts().get(_OUTCOME)) is not None:
                if self._start is None or len(self._start) != len(start):
                    self._start = start.new_full((len(start), len(y), start.shape[2]), math.nan)
                self._start[:, rows] = start
        return retries

    def leaders(self) -> Tensor:
        """Return the evaluation [replicates] that each replicate recommends, or -1."""
        leaders = torch.cat([group.leaders().view(-1) for group in self.groups])
        return leaders[torch.cat([group.rows.view(-1) for group in self.groups]).argsort()]

    def _batches(self, y: Tensor) -> Iterator[tuple[Tensor, int]]:
        """Yield the rows of each group, and how many values they have."""
        counts = (~y.isnan()).sum(1)
        if self._assumptions.build is not None:
            yield from zip(torch.arange(len(y), device=y.device), counts.tolist(), strict=True)
            return
        has_model = varies(y.where(~y.isnan(), y[:, :1]).nan_to_num()[..., None])
        for kind in (kinds := 2 * counts + has_model).unique().tolist():
            yield (kinds == kind).nonzero()[:, 0], kind // 2


@contextmanager
def seeded(draws: Draws, row: int, evaluation: int) -> Iterator[None]:
    """Seed PyTorch's global generators for one replicate, since BoTorch draws from them.

    Their state is restored afterwards.
    """
    seed = derive_seed(draws.seed, _GLOBAL_STREAM, draws.replicates[row], evaluation)
    on_gpu = [draws.device] if draws.device.type == "cuda" else []
    with torch.random.fork_rng(on_gpu):
        torch.default_generator.manual_seed(seed)
        for device in on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield
