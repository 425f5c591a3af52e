"""Pack items into bins that they fill exactly, for the least total overflow."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, compiled, labels, randint
from energies.cp_sat import above_zero, one_of
from torchopt.variables import Labels

TUNED = (96, 0.5, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="167"):
    """Return sizes that fill this many bins of 1,000 exactly, three to a bin, after Falkenauer."""
    source = np.random.default_rng(0)
    first = source.integers(380, 491, int(name))
    second = source.integers(250, (1000 - first) // 2 + 1)
    return source.permutation(np.r_[first, second, 1000 - first - second]), 1000, int(name)


def model(sizes, capacity, bins):
    sizes = torch.tensor(sizes)

    def overflow(x):
        loads = x.new_zeros(len(x), bins).scatter_add(1, x, sizes.expand_as(x))
        return (loads - capacity).relu().sum(1)

    return to.Energy(overflow, Labels(len(sizes), bins))


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, sizes, capacity, bins):
    x = labels(bins, len(sizes))
    over = np.bincount(x, sizes, bins).astype(np.int64) - capacity
    best = energy = np.maximum(over, 0).sum()
    for step in range(steps):
        temperature *= cooling
        i, j, swaps = randint(len(x)), randint(len(x)), step % 4 > 0
        a, b, moved = x[i], x[j] if swaps else randint(bins), sizes[i] - swaps * sizes[j]
        delta = (
            max(over[a] - moved, 0) + max(over[b] + moved, 0) - max(over[a], 0) - max(over[b], 0)
        )
        if a != b and accepts(delta, temperature):
            over[a], over[b], energy = over[a] - moved, over[b] + moved, energy + delta
            x[j], x[i] = a if swaps else x[j], b
            best = min(best, energy)
    return best


def cp_sat(model, sizes, capacity, bins):
    loads = sizes.astype(object) @ one_of(model, len(sizes), bins)
    return sum(above_zero(model, load - capacity) for load in loads)
