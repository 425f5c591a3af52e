"""The loop of a study: one criterion spends its budget, in every replicate at once."""

import math
import time

import torch
from torch import Tensor

from torchopt.bayes.acquisitions import Criterion, Draws, Iteration
from torchopt.bayes.acquisitions.criterion import EI
from torchopt.kernels.clock import compile_clock
from torchopt.studies.simulate.searches import Search


class Trace:
    """Runs one criterion, and records what happens at each evaluation.

    The record's entries are [replicates, budget, ...], and their names are the format of a chunk.
    `value_if_last` is what an evaluation would have found had it been the last, provided that the
    criterion never `reads_budget`. With noise, `value` is the truth, `observed` what the model saw,
    and `leader` the evaluation that it recommends by then, or -1.

    Args:
        search: A search that has seen nothing yet.
        first: The choices [replicates, count, ...] that every criterion starts from.
        errors: The noise [replicates, budget] of each evaluation, if there is any.
    """

    def __init__(
        self, search: Search, first: Tensor, errors: Tensor | None, budget: int, draws: Draws
    ) -> None:
        self._search, self._errors, self._budget, self._draws = search, errors, budget, draws
        self._choices = first.new_empty(len(first), budget, *first.shape[2:])
        self._first_count = first.shape[1]
        evaluated = [search.evaluate(choice) for choice in first.unbind(1)]
        x, y = (torch.stack(part, 1) for part in zip(*evaluated, strict=True))
        names = "value", "value_if_last", "ei_ratio", "seconds", "model_seconds"
        self.record = {name: y.new_full((len(y), budget), math.nan) for name in names} | {
            "point": x.new_empty(len(y), budget, x.shape[2]),
            "retries": y.new_zeros(len(y), budget, dtype=torch.int8),
            "reads_budget": y.new_zeros(len(y), dtype=torch.bool),
        }
        if errors is not None:
            self.record["leader"] = torch.full_like(errors, -1, dtype=torch.int64)
        self._choices[:, : self._first_count] = first
        for name, values in {"point": x, "value": y, "value_if_last": y}.items():
            self.record[name][:, : self._first_count] = values

    def run(self, criterion: Criterion, batch: int) -> dict[str, Tensor]:
        """Spend the budget, `batch` evaluations at a time, and return the record."""
        record = self.record
        for done in range(self._first_count, self._budget, batch):
            places = range(done, min(done + batch, self._budget))
            started = self._now()
            record["retries"][:, done] = self._learn(done)
            seconds = (self._now() - started) / len(self._choices) / len(places)
            record["model_seconds"][:, done : places.stop] = seconds
            for place in places:
                self._choose(criterion, done, place)
        if self._errors is not None:
            self._learn(self._budget)
            record["observed"] = record["value"] + self._errors
            # With noise, `value_if_last` would need a model that had seen EI's choice.
            record["reads_budget"] |= criterion.last_step_ei
        return record

    def _learn(self, done: int) -> Tensor:
        y = self.record["value"][:, :done]
        if self._errors is None:
            return self._search.learn(self._choices[:, :done], y)
        retries = self._search.learn(self._choices[:, :done], y + self._errors[:, :done])
        self.record["leader"][:, done - 1 :] = self._search.leaders()[:, None]
        return retries

    def _choose(self, criterion: Criterion, done: int, place: int) -> None:
        """Make and evaluate the choice at `place`, knowing only the first `done` results."""
        search, record = self._search, self.record
        iteration, started = Iteration(place + 1, self._budget, self._draws), self._now()
        search.prepare(iteration, self._choices[:, done:place])
        choice = search.choose(criterion.at(iteration))
        record["seconds"][:, place] = (self._now() - started) / len(choice)

        greedy = choice if criterion.at(iteration).function is EI.function else search.choose(EI)
        log_ratio = search.log_ei(choice) - search.log_ei(greedy)
        record["ei_ratio"][:, place] = log_ratio.clamp_max(0).exp()
        record["point"][:, place], value = search.evaluate(choice)
        record["value"][:, place], self._choices[:, place] = value, choice
        if criterion.last_step_ei and choice is not greedy:
            value = search.evaluate(greedy)[1]
        record["value_if_last"][:, place] = value
        record["reads_budget"] |= iteration.budget_was_read

    def _now(self) -> float:
        """Wait for the device, and return the time, not counting any that was spent compiling."""
        if self._choices.is_cuda:
            torch.cuda.synchronize(self._choices.device)
        return time.perf_counter() - compile_clock.seconds()
