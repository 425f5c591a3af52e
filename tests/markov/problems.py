"""Small problems of every built-in kind, each with a temperature at which it moves freely."""

import numpy as np

import torchopt as to


def numbers(*shape):
    return np.random.default_rng(0).integers(1, 10, shape)


SMALL = {
    "tour": (lambda: to.TSP.random(5, 0), 0.25),
    "one-way path": (lambda: to.TSP(distances=numbers(5, 5), closed=False, start=2), 4.0),
    "ising": (lambda: to.Ising(numbers(5, 5) - 5, numbers(5) / 3), 6.0),
    "qubo": (lambda: to.QUBO(numbers(5, 5) / 7 - 0.7), 0.6),
    "maxcut": (lambda: to.MaxCut(np.triu(numbers(5, 5), 1)), 4.0),
    "qap": (lambda: to.QAP(numbers(4, 4), numbers(8, 4)[4:]), 25.0),
}
