"""Split a random geometric graph into equal halves, across the fewest edges."""

import numpy as np
import torch
from scipy.spatial import KDTree

import torchopt as to
from energies.annealers import (
    accepts,
    adjacency,
    compiled,
    randint,
)
from energies.cp_sat import bits
from torchopt.variables import Bits

TUNED = (6, 0.8, 0.02)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="1000", degree=10):
    """Return the ends of the edges between close random points, and the number of points."""
    points = np.random.default_rng(0).random((int(name), 2))
    pairs = KDTree(points).query_pairs((degree / np.pi / len(points)) ** 0.5, output_type="ndarray")
    return *pairs.T.copy(), len(points)


def model(a, b, vertices):
    a, b = torch.tensor(a), torch.tensor(b)
    return to.Energy(
        lambda side: (side[:, a] != side[:, b]).sum(1),
        Bits(vertices),
        constraints={"balance": lambda side: (side.sum(1) - vertices // 2).abs()},
    )


def by_hand(a, b, vertices):
    return anneal, *adjacency(vertices, np.r_[a, b], np.r_[b, a])[:2]


@compiled
def anneal(steps, temperature, cooling, penalty, starts, others):
    """Flip one vertex under a squared penalty on the imbalance (Johnson and others, 1989)."""
    count = len(starts) - 1
    signs, gains, surplus = np.ones(count, np.int64), starts[1:] - starts[:-1], count
    cut, best = 0, np.inf
    for _ in range(steps):
        temperature *= cooling
        i = randint(count)
        if accepts(gains[i] + 4 * penalty * (1 - signs[i] * surplus), temperature):
            cut, surplus = cut + gains[i], surplus - 2 * signs[i]
            signs[i], gains[i] = -signs[i], -gains[i]
            for k in range(starts[i], starts[i + 1]):
                gains[others[k]] += 2 * signs[i] * signs[others[k]]
            best = best if surplus else min(best, cut)
    return best


def cp_sat(model, a, b, vertices):
    side, crosses = bits(model, vertices), bits(model, len(a))
    model.add(side.sum() == vertices // 2)
    for u, v, cross in zip(side[a], side[b], crosses, strict=True):
        model.add(u == v).only_enforce_if(~cross)
    return crosses.sum()
