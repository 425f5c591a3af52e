"""Timetable exams without a clash, and spread each student's exams (Carter's cost)."""

from collections import Counter
from itertools import combinations

import numpy as np
import torch

import torchopt as to
from energies.annealers import (
    accepts,
    adjacency,
    compiled,
    randint,
)
from energies.files import rows
from torchopt.variables import Labels

TUNED = (125, 10, 1600)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="yor-f-83", periods=21):
    """Return the pairs of exams, the students that each pair shares, and the sizes."""
    students = [sorted(map(int, row)) for row in rows(data / "exams" / f"{name}.stu")]
    pairs = Counter(pair for taken in students for pair in combinations(taken, 2))
    a, b = np.array(list(pairs)).T - 1
    return a, b, np.array(list(pairs.values())), max(map(max, students)), periods


def model(a, b, shared, count, periods):
    a, b, shared = map(torch.tensor, (a, b, shared))
    nearness = torch.tensor([0, 16, 8, 4, 2, 1] + [0] * periods)
    return to.Energy(
        lambda x: (shared * nearness[(x[:, a] - x[:, b]).abs()]).sum(1),
        Labels(count, periods),
        constraints={"clash": lambda x: x[:, a] == x[:, b]},
    )


def by_hand(a, b, shared, count, periods):
    starts, others, order = adjacency(count, np.r_[a, b], np.r_[b, a])
    return anneal, starts, others, np.r_[shared, shared][order], periods


@compiled
def anneal(steps, temperature, cooling, penalty, starts, others, shared, periods):
    x, near = np.zeros(len(starts) - 1, np.int64), np.array([0, 16, 8, 4, 2, 1] + [0] * periods)
    best, cost, clashes = np.inf, 0, len(others) // 2
    for _ in range(steps):
        temperature *= cooling
        i, new, delta, more = randint(len(x)), randint(periods), 0, 0
        for k in range(starts[i], starts[i + 1]):
            other = x[others[k]]
            delta += shared[k] * (near[abs(new - other)] - near[abs(x[i] - other)])
            more += (other == new) - (other == x[i])
        if accepts(delta + penalty * more, temperature):
            x[i], cost, clashes = new, cost + delta, clashes + more
            best = best if clashes else min(best, cost)
    return best


def cp_sat(model, a, b, shared, count, periods):
    period, costs = [model.new_int_var(0, periods - 1, "") for _ in range(count)], []
    for u, v in zip(a, b, strict=True):
        apart, cost = model.new_int_var(1, periods, ""), model.new_int_var(0, 16, "")
        model.add(period[u] != period[v])
        model.add_abs_equality(apart, period[u] - period[v])
        model.add_element(apart, [0, 16, 8, 4, 2, 1] + [0] * periods, cost)
        costs.append(cost)
    return shared.astype(object) @ np.array(costs)
