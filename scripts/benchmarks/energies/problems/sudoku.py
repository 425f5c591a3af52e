"""Complete a 25 by 25 sudoku, and count the digits that columns and boxes lack."""

import numpy as np
from torch.nn.functional import one_hot

import torchopt as to
from energies.annealers import accepts, adjacency, compiled, permutation, randint
from energies.cp_sat import one_of
from torchopt.variables import Permutation

TUNED = (0.4, 0.25, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="5"):
    """Return a solved grid with boxes of this side, and which 45% of its cells are given."""
    source, side = np.random.default_rng(0), int(name)
    size, places = side**2, np.arange(side**2)

    def band_order():
        return np.concatenate(
            [side * band + source.permutation(side) for band in source.permutation(side)]
        )

    pattern = (side * (places[:, None] % side) + places[:, None] // side + places) % size
    solved = source.permutation(size)[pattern][band_order()][:, band_order()]
    return solved, source.random((size, size)) < 0.45, side


def model(solved, given, side):
    size = side**2

    def missing(grid):
        digits = one_hot(grid, size)
        boxes = digits.view(-1, side, side, side, side, size).sum((2, 4))
        return (digits.sum(1) == 0).sum((1, 2)) + (boxes == 0).sum((1, 2, 3))

    clues = {cell: solved[cell] for cell in zip(*given.nonzero(), strict=True)}
    return to.Energy(missing, Permutation((size, size), fixed=clues))


def by_hand(solved, given, side):
    return anneal, solved, *adjacency(len(solved), *(~given).nonzero())[:2], side


@compiled
def anneal(steps, temperature, cooling, penalty, solved, starts, free, side):
    """Swap two free cells of a row. `counts` holds the digits of the columns and then the boxes."""
    grid, size = solved.copy(), len(solved)
    counts = np.zeros((2 * size, size), np.int64)
    for row in range(size):
        columns = free[starts[row] : starts[row + 1]]
        grid[row][columns] = grid[row][columns][permutation(len(columns))]
        for column in range(size):
            counts[column, grid[row, column]] += 1
            counts[size + row // side * side + column // side, grid[row, column]] += 1
    best = energy = (counts == 0).sum()
    box_of = np.arange(size) // side
    for _ in range(steps):
        temperature *= cooling
        row = randint(size)
        first, count = starts[row], starts[row + 1] - starts[row]
        a, b = free[first + randint(count)], free[first + randint(count)]
        u, v, band, delta = grid[row, a], grid[row, b], size + box_of[row] * side, 0
        units = (a, b), (band + box_of[a], band + box_of[b])
        for p, q in units:
            if p != q:
                delta += int(counts[p, u] == 1) + int(counts[q, v] == 1)
                delta -= int(counts[p, v] == 0) + int(counts[q, u] == 0)
        if accepts(delta, temperature):
            for p, q in units:
                counts[p, u] -= 1
                counts[q, u] += 1
                counts[q, v] -= 1
                counts[p, v] += 1
            grid[row, a], grid[row, b], energy = v, u, energy + delta
            best = min(best, energy)
    return best


def cp_sat(model, solved, given, side):
    size = side**2
    digits = one_of(model, size, size, size)
    for row, column in zip(*given.nonzero(), strict=True):
        model.add(digits[row, column, solved[row, column]] == 1)
    boxes = digits.reshape(side, side, side, side, size).transpose(0, 2, 4, 1, 3)
    for units in digits.transpose(0, 2, 1), digits.transpose(1, 2, 0), boxes:
        for places in units.reshape(-1, size):
            model.add_exactly_one(places)
    return 0
