"""Chains to test on, and slow, plain ways to the same answers."""

from fractions import Fraction

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

seeds = st.integers(0, 2**32 - 1)


def normalised(weights):
    return weights / weights.sum(-1, keepdims=True)


def random_chain(seed, n=None, density=None):
    """Any structure at all: low densities give transient states, several classes and periods."""
    rng = np.random.default_rng(seed)
    n = n or rng.integers(1, 8)
    weights = rng.uniform(0.1, 1, (n, n)) * (rng.random((n, n)) < (density or rng.random() ** 2))
    weights[np.arange(n), rng.integers(n, size=n)] += 0.5
    return normalised(weights)


def ergodic_chain(seed, n=None):
    matrix = random_chain(seed, n)
    matrix += np.roll(np.eye(len(matrix)), 1, 1)
    matrix[0, 0] += 1
    return normalised(matrix)


def symmetric_selection(seed, n):
    matrix = ergodic_chain(seed, n)
    moves = (matrix + matrix.T) / (2 * n + 1)
    return moves + np.diag(1 - moves.sum(1))


def line_selection(n):
    ends = np.zeros(n)
    ends[[0, -1]] = 0.5
    return sparse.diags_array([np.full(n - 1, 0.5), ends, np.full(n - 1, 0.5)], offsets=[-1, 0, 1])


def rational_stationary(matrix):
    """The law of an irreducible chain, by Gauss–Jordan elimination in exact fractions."""
    n = len(matrix)
    rates = [[Fraction(p) * (x != y) for y, p in enumerate(row)] for x, row in enumerate(matrix)]
    rows = [[rates[x][y] - sum(rates[y]) * (x == y) for x in range(n)] + [0] for y in range(n - 1)]
    rows.append([Fraction(1)] * (n + 1))
    for k in range(n):
        rows[k] = [entry / rows[k][k] for entry in rows[k]]
        for i in set(range(n)) - {k}:
            rows[i] = [a - rows[i][k] * b for a, b in zip(rows[i], rows[k], strict=True)]
    return np.array([float(row[-1]) for row in rows])


def worst_distance(matrix, law, steps):
    return abs(np.linalg.matrix_power(matrix, steps) - np.asarray(law)).sum(1).max() / 2


def sampling_tolerance(law, draws):
    """A distance that the empirical law of independent draws exceeds with probability < 1e-6.

    Its mean is at most half the summed standard errors, and McDiarmid's inequality bounds the rest.
    """
    law = np.asarray(law)
    return np.sqrt(law * (1 - law) / draws).sum() / 2 + np.sqrt(np.log(1e6) / (2 * draws))
