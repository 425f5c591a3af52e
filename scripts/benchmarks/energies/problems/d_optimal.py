"""Choose 48 runs of 7 factors at 3 levels for a quadratic model, with the largest log det XᵀX."""

import numpy as np
import torch
from torch.nn.functional import pad

import torchopt as to
from energies.annealers import accepts, compiled, labels, randint
from torchopt.variables import Labels

TUNED = (0.12, 0.02, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="48", factors=7):
    """Return the numbers of runs and factors, and the two columns that each term multiplies."""
    return int(name), factors, *np.triu_indices(factors + 1)


def model(runs, factors, left, right):
    def information(levels):
        columns = pad(levels.double() - 1, (1, 0), value=1)
        terms = columns[..., left] * columns[..., right]
        return torch.logdet(terms.mT @ terms)

    return to.Energy(information, Labels((runs, factors), 3), maximize=True)


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, runs, factors, left, right):
    """Follow the inverse of XᵀX through Fedorov's rank-two update for an exchanged row."""
    columns = labels(3, (runs, factors + 1)) - 1.0
    columns[:, 0], size = 1, len(left)
    terms = np.ascontiguousarray(columns[:, left] * columns[:, right])
    new, solved_new, solved_old = np.zeros((3, size))
    best = value = -np.inf
    for step in range(steps):
        temperature *= cooling
        if step % 2000 == 0:
            matrix = terms.T @ terms + 1e-9 * np.eye(size)
            inverse, value = np.linalg.inv(matrix), np.linalg.slogdet(matrix)[1]
        run, factor = randint(runs), 1 + randint(factors)
        level, old = columns[run, factor], terms[run]
        columns[run, factor] = (level + 2 + randint(2)) % 3 - 1
        for p in range(size):
            new[p] = columns[run, left[p]] * columns[run, right[p]]
        new_new = old_old = new_old = 0.0
        for p in range(size):
            a = b = 0.0
            for q in range(size):
                a, b = a + inverse[p, q] * new[q], b + inverse[p, q] * old[q]
            solved_new[p], solved_old[p] = a, b
            new_new, old_old, new_old = (
                new_new + a * new[p],
                old_old + b * old[p],
                new_old + a * old[p],
            )
        ratio = (1 + new_new) * (1 - old_old) + new_old**2
        if ratio > 1e-6 and accepts(-np.log(ratio), temperature):
            terms[run], value = new, value + np.log(ratio)
            best = max(best, value)
            for p in range(size):
                a = ((old_old - 1) * solved_new[p] - new_old * solved_old[p]) / ratio
                b = ((1 + new_new) * solved_old[p] - new_old * solved_new[p]) / ratio
                for q in range(size):
                    inverse[p, q] += a * solved_new[q] + b * solved_old[q]
        else:
            columns[run, factor] = level
    return best
