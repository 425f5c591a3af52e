"""The loop of a study: one criterion spends its budget, in every replicate at once."""

import math
import time

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.criterion import EI, Criterion
from torchopt.bayes.acquisitions.draws import Draws
from torchopt.bayes.acquisitions.step import Iteration
from torchopt.kernels.clock import compile_clock
from torchopt.studies.simulate.searches import Search


def trace(
    search: Search, criterion: Criterion, first: Tensor, budget: int, draws: Draws
) -> dict[str, Tensor]:
    """What happens at each evaluation [replicates, budget, ...], from the `first` choices on.

    `value_if_last` is what the evaluation would have found had it been the last, provided that
    the criterion never `reads_budget`. With noise, `value` is the truth, `observed` what the
    model saw, and `leader` the evaluation that it recommends after each, or -1.
    """
    choices = list(first.unbind(1))
    x, y = (torch.stack(t, 1) for t in zip(*map(search.evaluate, choices), strict=True))
    if_last, ei_ratio, seconds, model_seconds = y.new_full((4, len(y), budget), math.nan)
    if_last[:, : len(choices)] = y
    retries = torch.zeros_like(if_last, dtype=torch.int8)
    leader, budget_was_read = torch.full_like(if_last, -1, dtype=torch.int64), False

    for t in range(len(choices), budget):
        iteration = Iteration(t + 1, budget, draws)
        start = _now(y)
        retries[:, t] = search.learn(iteration, choices, x, y)
        learnt = _now(y)
        if search.errors is not None:
            leader[:, t - 1] = search.leader
        choice = search.choose(criterion)
        seconds[:, t], model_seconds[:, t] = (_now(y) - learnt) / len(y), (learnt - start) / len(y)

        greedy = choice if criterion.at(iteration).function is EI.function else search.choose(EI)
        ei_ratio[:, t] = (search.log_ei(choice) - search.log_ei(greedy)).clamp_max(0).exp()
        point, value = search.evaluate(choice)
        if_last[:, t] = value
        if criterion.last_step_ei and choice is not greedy:
            if_last[:, t] = search.evaluate(greedy)[1]
        budget_was_read |= iteration.budget_was_read
        choices.append(choice)
        x, y = torch.cat([x, point[:, None]], 1), torch.cat([y, value[:, None]], 1)

    noisy = {}
    if search.errors is not None:
        search.learn(Iteration(budget + 1, budget, draws), choices, x, y)
        leader[:, -1] = search.leader
        noisy = {"observed": y + search.errors, "leader": leader}
        budget_was_read |= criterion.last_step_ei  # no model saw what EI would have found
    return noisy | {
        "point": x,
        "value": y,
        "value_if_last": if_last,
        "ei_ratio": ei_ratio,
        "seconds": seconds,
        "model_seconds": model_seconds,
        "retries": retries,
        "reads_budget": torch.full_like(y[:, 0], budget_was_read, dtype=torch.bool),
    }


def _now(beside: Tensor) -> float:
    """The time once the tensor's device has finished its work, less any spent compiling."""
    if beside.is_cuda:
        torch.cuda.synchronize(beside.device)
    return time.perf_counter() - compile_clock.seconds()
