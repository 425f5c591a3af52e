"""Fill a square with consecutive numbers so that all its lines have the same sum."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    inlined,
    permutation,
    randint,
)
from torchopt.variables import Arrangement

TUNED = (10, 0.15, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="30"):
    """Return the side, and the sum that each row, column and diagonal must have."""
    side = int(name)
    return side, side * (side**2 - 1) // 2


def model(side, magic):
    def deviation(square):
        diagonals = [
            each.diagonal(dim1=1, dim2=2).sum(1, True) for each in (square, square.flip(2))
        ]
        return (torch.cat([square.sum(1), square.sum(2), *diagonals], 1) - magic).abs().sum(1)

    return to.Energy(deviation, Arrangement(torch.arange(side**2).view(side, side)))


def by_hand(side, magic):
    y, x = np.divmod(np.arange(side**2), side)
    spare = 2 * side + 2  # a line for the cells off a diagonal, which does not count
    lines = [
        y,
        side + x,
        np.where(x == y, 2 * side, spare),
        np.where(x + y == side - 1, 2 * side + 1, spare),
    ]
    return anneal, np.stack(lines, 1), spare, magic


@inlined
def _add(cell, amount, lines, errors):
    change = 0
    for line in lines[cell]:
        if line < len(errors):
            change += abs(errors[line] + amount) - abs(errors[line])
            errors[line] += amount
    return change


@compiled
def anneal(steps, temperature, cooling, penalty, lines, line_count, magic):
    """Swap two cells, and keep each line's error."""
    square, errors = permutation(len(lines)), np.full(line_count, -magic)
    for cell, value in enumerate(square):
        _add(cell, value, lines, errors)
    best = energy = np.abs(errors).sum()
    for _ in range(steps):
        temperature *= cooling
        a, b = randint(len(square)), randint(len(square))
        amount = square[b] - square[a]
        delta = _add(a, amount, lines, errors) + _add(b, -amount, lines, errors)
        if accepts(delta, temperature):
            square[a], square[b], energy = square[b], square[a], energy + delta
            best = min(best, energy)
        else:
            _add(a, -amount, lines, errors)
            _add(b, amount, lines, errors)
    return best
