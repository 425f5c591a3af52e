"""Small instances of every shape, and their optima by exhaustive search."""

from functools import cache
from itertools import permutations

import numpy as np
import torch

import torchopt as to
from tests.problems.fused_checks import search_of

DATA = ["float", "integer", "space", "sphere", "matrix", "asymmetric", "missing roads"]
SHAPES = ["closed", "open", "start", "end", "both ends", "fixed edges"]


def make(data, shape, size, seed=0, **options):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(1, 100, (size, size))
    sparse = np.where(rng.random((size, size)) < 0.4, np.inf, matrix)
    sparse[np.arange(size), (np.arange(size) + 1) % size] = 90  # so that 0, 1, 2, ... is finite
    options |= {
        "float": {"points": rng.random((size, 2))},
        "integer": {"points": rng.integers(0, 30, (size, 2)), "metric": "euc_2d"},
        "space": {"points": rng.random((size, 5))},
        "sphere": {"points": rng.uniform(-80, 80, (size, 2)), "metric": "haversine"},
        "matrix": {"distances": matrix + matrix.T},
        "asymmetric": {"distances": matrix},
        "missing roads": {"distances": sparse},
    }[data]
    options |= {
        "closed": {},
        "open": {"closed": False},
        "start": {"closed": False, "start": 0},
        "end": {"closed": False, "end": size - 1},
        "both ends": {"closed": False, "start": 0, "end": size - 1},
        "fixed edges": {"fixed_edges": [(0, 1), (1, 2), (3, 4)][: max(size - 2, 0)]},
    }[shape]
    return to.TSP(**options)


def model_of(problem, device="cpu"):
    return search_of(problem, device).stepper.model


@cache
def orders(size):
    return np.array(list(permutations(range(size))), np.int8)


def exhaustive_optimum(problem):
    """Return the least length over all orders of the cities."""
    size = problem.size
    cities = torch.arange(size)
    matrix = problem.between(cities[:, None], cities).double().numpy()
    if problem.closed:
        tours = np.pad(orders(size - 1) + 1, ((0, 0), (1, 1 if size > 1 else 0)))
    else:
        tours = orders(size)
        for column, city in [(0, problem.start), (-1, problem.end)]:
            tours = tours if city is None else tours[tours[:, column] == city]
    a, b = tours[:, :-1], tours[:, 1:]
    lengths = sum((matrix[a[:, k], b[:, k]] for k in range(a.shape[1])), np.zeros(len(tours)))
    for u, v in problem.fixed_edges:
        joined = (a == u) & (b == v) | problem.symmetric & (a == v) & (b == u)
        lengths[~joined.any(1)] = np.inf
    return lengths.min()
