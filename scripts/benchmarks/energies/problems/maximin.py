"""Spread the points of a Latin hypercube so that the closest two are far apart."""

from itertools import combinations

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, compiled, permutation, randint
from torchopt.variables import Arrangement

TUNED = (10, 0.1, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="50"):
    """Return the numbers of points and dimensions of a Latin hypercube."""
    return int(name), 5


def model(points, dimensions):
    a, b = torch.triu_indices(points, points, 1)

    def closest(x):  # the least squared distance
        return (x[:, a] - x[:, b]).square().sum(2).amin(1)

    design = Arrangement(torch.arange(points)[:, None].expand(-1, dimensions), dim=0)
    return to.Energy(closest, design, maximize=True)


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, points, dimensions):
    """A swap changes two rows of distances. The rest are searched only if the least may be gone."""
    x, d = np.empty((dimensions, points), np.int64), np.diag(np.full(points, 10**9))
    for column in x:
        column[:] = permutation(points)
        d += (column[:, None] - column) ** 2
    best = least = d.min()
    for _ in range(steps):
        temperature *= cooling
        column, i, j = x[randint(dimensions)], randint(points), randint(points)
        for attempt in range(2):  # the second takes the move back
            was, now = 10**9, least
            for k in range(points):
                if k != i and k != j:
                    change = (column[j] - column[k]) ** 2 - (column[i] - column[k]) ** 2
                    was = min(was, d[i, k], d[j, k])
                    d[i, k] = d[k, i] = d[i, k] + change
                    d[j, k] = d[k, j] = d[j, k] - change
                    now = min(now, d[i, k], d[j, k])
            column[i], column[j] = column[j], column[i]
            now = d.min() if attempt == 0 and now == least == was else now
            if attempt == 0 and accepts(least - now, temperature):
                best, least = max(best, now), now
                break
    return best


def cp_sat(model, points, dimensions):
    x = [[model.new_int_var(0, points - 1, "") for _ in range(points)] for _ in range(dimensions)]
    least = model.new_int_var(0, dimensions * points**2, "")
    for column in x:
        model.add_all_different(column)
    for i, j in combinations(range(points), 2):
        squares = [model.new_int_var(1, points**2, "") for _ in x]
        for square, column in zip(squares, x, strict=True):
            model.add_multiplication_equality(square, [column[i] - column[j]] * 2)
        model.add(least <= sum(squares))
    return least
