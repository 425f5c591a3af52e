"""Find 48 signs whose autocorrelations have the least sum of squares. The optimum is 140."""

import numpy as np

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    labels,
    randint,
)
from torchopt.variables import Spins

TUNED = (25, 15, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="48"):
    return (int(name),)


def model(length):
    def sidelobes(signs):
        return sum((signs[:, :-lag] * signs[:, lag:]).sum(1) ** 2 for lag in range(1, length))

    return to.Energy(sidelobes, Spins(length))


def by_hand(length):
    return anneal, length


@compiled
def anneal(steps, temperature, cooling, penalty, length):
    """Keep the signs padded with zeros, forwards and backwards, so that the loops vectorise."""
    signs = np.zeros(3 * length, np.int32)
    signs[length : 2 * length] = 2 * labels(2, length) - 1
    mirrored = signs[::-1].copy()
    sums = np.array([(signs[:-lag] * signs[lag:]).sum() for lag in range(1, length + 1)], np.int32)
    best = energy = (sums * sums).sum()
    for _ in range(steps):
        temperature *= cooling
        i, total = length + randint(length), 0
        after, before, twice = signs[i + 1 :], mirrored[3 * length - i :], np.int32(2 * signs[i])
        for k in range(length):
            changed = np.int32(sums[k] - twice * (after[k] + before[k]))
            total += np.int32(changed * changed)
        if accepts(total - energy, temperature):
            for k in range(length):
                sums[k] -= twice * (after[k] + before[k])
            signs[i] = mirrored[3 * length - 1 - i] = -signs[i]
            best, energy = min(best, total), total
    return best
