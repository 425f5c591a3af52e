"""Place cells on a grid for the least half-perimeter wirelength, as on an FPGA."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, adjacency, compiled, inlined, permutation, randint
from torchopt.variables import Permutation

TUNED = (10, 0.3, 0)  # the hand-written annealer's first and last temperature, and its penalty

MOST_PINS = 9


def instance(data, name="40"):
    """Return nets that are planted on a grid of this width, so that the optimum is known."""
    source, width = np.random.default_rng(0), int(name)
    grid, nets = source.permutation(width**2).reshape(width, width), []
    boxes = {2: (1, 2), 3: (2, 2), 4: (2, 2), 6: (2, 3), 9: (3, 3)}
    for pins in source.choice(list(boxes), 3 * width**2 // 2, p=[0.55, 0.2, 0.12, 0.09, 0.04]):
        across, down = source.permutation(boxes[pins])
        x, y = source.integers(width - across + 1), source.integers(width - down + 1)
        nets.append(source.permutation(grid[y : y + down, x : x + across].ravel())[:pins])
    return nets, width


def model(nets, width):
    pins = torch.tensor(np.array([np.resize(net, MOST_PINS) for net in nets]))  # repeats pad a net

    def wirelength(slots):
        x, y = (slots % width)[:, pins], (slots // width)[:, pins]
        return (x.amax(2) - x.amin(2) + y.amax(2) - y.amin(2)).sum(1)

    places = torch.cartesian_prod(torch.arange(width), torch.arange(width))
    return to.Energy(wirelength, Permutation(width**2, near=places))


def by_hand(nets, width):
    sizes = np.array([len(net) for net in nets])
    pins = np.array([np.resize(net, MOST_PINS) for net in nets], np.int32)
    starts, cell_nets, _ = adjacency(
        width**2, np.concatenate(nets), np.arange(len(nets)).repeat(sizes)
    )
    return anneal, pins, sizes, starts, cell_nets, width


@inlined
def _length(net, x, y, pins, sizes):
    left = right = x[pins[net, 0]]
    top = bottom = y[pins[net, 0]]
    for k in range(1, sizes[net]):
        left, right = min(left, x[pins[net, k]]), max(right, x[pins[net, k]])
        top, bottom = min(top, y[pins[net, k]]), max(bottom, y[pins[net, k]])
    return right - left + bottom - top


@compiled
def anneal(steps, temperature, cooling, penalty, pins, sizes, starts, cell_nets, width):
    """Swap cells within a range that shrinks as fewer swaps are accepted, as VPR does."""
    occupant, reach = permutation(width**2), float(width)
    x, y = np.argsort(occupant) % width, np.argsort(occupant) // width
    for _ in range(steps):
        temperature *= cooling
        a, r = randint(width**2), int(reach)
        u, v = x[a] + randint(2 * r + 1) - r, y[a] + randint(2 * r + 1) - r
        if not (0 <= u < width and 0 <= v < width):
            continue
        b, delta = occupant[v * width + u], 0
        for sign in (-1, 1):  # a net of both cells keeps its length, so it may count twice
            for cell in (a, b):
                for k in range(starts[cell], starts[cell + 1]):
                    delta += sign * _length(cell_nets[k], x, y, pins, sizes)
            if sign < 0 or not accepts(delta, temperature):
                x[a], x[b], y[a], y[b] = x[b], x[a], y[b], y[a]
        if x[a] == u and y[a] == v:
            occupant[v * width + u], occupant[y[b] * width + x[b]] = a, b
            reach = min(reach * 1.0003, width)
        else:
            reach = max(reach / 1.0001, 2)
    total = 0
    for net in range(len(pins)):
        total += _length(net, x, y, pins, sizes)
    return total
