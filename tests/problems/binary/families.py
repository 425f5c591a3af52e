"""Families of random problems. Each applies one change that must not make a problem harder."""

from functools import cache

import dimod
import numpy as np

import torchopt as to


def plain(rng, size):
    """Draw an upper triangular matrix, sparse or dense, of whole numbers or reals."""
    values = (
        rng.integers(-9, 10, (size, size)) if rng.random() < 0.5 else rng.normal(size=(size, size))
    )
    return np.triu(values * (rng.random((size, size)) < rng.choice([0.15, 0.4, 1.0])))


def any_kind(rng, matrix):
    couplings, maximize = np.triu(matrix, 1), rng.random() < 0.5
    match rng.integers(3):
        case 0:
            return to.QUBO(matrix, maximize=maximize)
        case 1:
            return to.Ising(couplings, matrix.diagonal(), maximize=maximize)
    return to.MaxCut(couplings)


def diagonal(rng, matrix):
    """Make the diagonal zero, or give it one sign and any size."""
    np.fill_diagonal(matrix, abs(matrix.diagonal()) * rng.choice([0, 0, 1, -1, 10, -10]))
    return to.QUBO(matrix)


def gauge(rng, matrix):
    """Replace x by 1 - x for some bits, so that a local minimum becomes all zeros."""
    both, x = matrix + matrix.T - np.diag(matrix.diagonal()), rng.integers(2, size=len(matrix))
    for k in np.tile(np.arange(len(x)), 4):
        x[k] = both[k] @ x + both[k, k] * (1 - x[k]) < 0
    signs = 1 - 2 * x
    return to.QUBO(matrix * np.outer(signs, signs) + np.diag(signs * ((matrix + matrix.T) @ x)))


def scale(rng, matrix):
    return any_kind(rng, matrix * 10 ** rng.uniform(-30, 30))


def offset(rng, matrix):
    constant, kind = rng.choice([-1, 1]) * 10 ** rng.uniform(0, 9), rng.choice(["SPIN", "BINARY"])
    return to.QUBO(dimod.BQM(matrix.diagonal(), np.triu(matrix, 1), constant, str(kind)))


def order(rng, matrix):
    places = rng.permutation(len(matrix))
    return to.QUBO(matrix[places][:, places])


def huge_coefficient(rng, matrix):
    """Make one bias or coupling, of either sign, up to a billion times the others."""
    i, j = np.sort(rng.integers(len(matrix), size=2))
    matrix[i, j if rng.random() < 0.7 else i] = rng.choice([-1, 1]) * round(10 ** rng.uniform(2, 9))
    return any_kind(rng, matrix)


FAMILIES = {
    change.__name__: change for change in (diagonal, gauge, scale, offset, order, huge_coefficient)
}


@cache
def all_bits(size):
    return (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(float)


def drawn(family, seed):
    """Return a problem of 4 to 14 variables, and its best value by brute force."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    problem = FAMILIES[family](rng, plain(rng, rng.integers(4, 15)))
    x, matrix = all_bits(problem.size), problem.matrix
    if isinstance(problem, to.MaxCut):
        values = (x @ (matrix + matrix.T) * (1 - x)).sum(1)
    elif isinstance(problem, to.Ising):
        values = ((2 * x - 1) @ matrix * (2 * x - 1)).sum(1) + (2 * x - 1) @ problem.h
    else:
        values = (x @ matrix * x).sum(1) + problem.offset
    return problem, values.max() if problem.maximize else values.min()


def reaches_by_default(problem, best):
    """Run with no budget. Stopping once the best is found saves time, and changes nothing else."""

    def is_best(value):
        return abs(value - best) <= 1e-13 * abs(best)

    return is_best(to.anneal(problem, seed=0, callback=lambda record: is_best(record.best)).value)
