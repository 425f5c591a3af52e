"""Rank 150 items so that the preferences which the ranking respects weigh the most."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    insert,
    randint,
)
from torchopt.variables import Permutation

TUNED = (150, 3, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="150"):
    """Return how much each item is preferred to each other."""
    weights = np.random.default_rng(0).integers(0, 100, (int(name),) * 2)
    np.fill_diagonal(weights, 0)
    return (weights,)


def model(weights):
    weights = torch.tensor(weights)

    def respected(order):
        return weights[order[:, :, None], order[:, None]].triu(1).sum((1, 2))

    return to.Energy(respected, Permutation(len(weights)), maximize=True)


def by_hand(weights):
    return anneal, weights - weights.T, np.triu(weights).sum()


@compiled
def anneal(steps, temperature, cooling, penalty, margins, value):
    """Insert one item elsewhere, which changes only its pairs with those that it passes."""
    order, best = np.arange(len(margins)), value
    for _ in range(steps):
        temperature *= cooling
        i, j, loss = randint(len(order)), randint(len(order)), 0
        for k in range(min(i, j), max(i, j) + 1):
            loss += margins[order[i], order[k]]
        loss = loss if i < j else -loss
        if accepts(loss, temperature):
            insert(order, i, j)
            value -= loss
            best = max(best, value)
    return best
