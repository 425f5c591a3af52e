"""What the hand-written Numba annealers share.

Each problem's `anneal(steps, temperature, cooling, penalty, *data)` runs one chain with its own
formula for a move's change of energy, and returns the best feasible value that it met. Its `TUNED`
settings won a grid search.
"""

# ruff: noqa: NPY002

import numpy as np
from numba import njit

compiled = njit(
    cache=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}
)
inlined = njit(inline="always")


@inlined
def random():
    return np.random.random()


@inlined
def normal():
    return np.random.standard_normal()


@inlined
def permutation(count):
    return np.random.permutation(count)


@inlined
def labels(count, size):
    return np.random.randint(0, count, size)


@inlined
def randint(count):
    return int(random() * count)  # quicker than Numba's own


@inlined
def accepts(delta, temperature):
    return delta <= 0 or (delta < 20 * temperature and random() < np.exp(-delta / temperature))


@inlined
def insert(order, i, j):
    moved, towards = order[i], 1 if i < j else -1
    for k in range(i, j, towards):
        order[k] = order[k + towards]
    order[j] = moved


@compiled
def seed(number):
    np.random.seed(number)


def adjacency(count, a, b):
    """Return where each row's entries start, their columns, and their places in `a`."""
    order = np.argsort(a, kind="stable")
    return np.searchsorted(a[order], np.arange(count + 1)), b[order], order
