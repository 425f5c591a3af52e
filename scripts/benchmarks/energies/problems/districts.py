"""Cut a map into six connected districts of equal population, along the fewest edges."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import one_hot

import torchopt as to
from energies.annealers import accepts, compiled, inlined, randint
from torchopt.variables import Labels

TUNED = (1.2, 0.2, 0.001)  # the hand-written annealer's first and last temperature, and its penalty

DISTRICTS, TOLERANCE = 6, 0.02
RING = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))


def instance(data, name="24"):
    """Return the population of each cell of a square map."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(int(name),) * 2), 2)
    return ((100 * np.exp(field / field.std())).round().astype(int),)


def model(people):
    cells = torch.arange(people.size).view(people.shape)
    a = torch.cat([cells[:, :-1].flatten(), cells[:-1].flatten()])
    b = torch.cat([cells[:, 1:].flatten(), cells[1:].flatten()])
    framed = torch.tensor(np.pad(cells.numpy(), 1, mode="edge"))
    around = [cells, framed[:-2, 1:-1], framed[2:, 1:-1], framed[1:-1, :-2], framed[1:-1, 2:]]
    around, cells = torch.stack(around, 2).view(-1, 5), cells.flatten()
    rounds, ideal, people = (
        2 * len(people),
        people.sum() / DISTRICTS,
        torch.tensor(people.ravel()).double(),
    )

    def imbalance(district):
        totals = (one_hot(district, DISTRICTS) * people[:, None]).sum(1)
        return (totals - ideal).abs() - TOLERANCE * ideal

    def extra_pieces(district):  # each piece's lowest cell number spreads through it
        joined, lowest = district[:, around] == district[..., None], cells.expand_as(district)
        for _ in range(rounds):
            lowest = torch.where(joined, lowest[:, around], len(cells)).amin(2)
        return (lowest == cells).sum(1) - DISTRICTS

    return to.Energy(
        lambda district: (district[:, a] != district[:, b]).sum(1),
        Labels(len(cells), DISTRICTS, edges=torch.stack([a, b], 1)),
        constraints={"balance": imbalance, "pieces": extra_pieces},
    )


def by_hand(people):
    y, x = np.indices(people.shape)
    blocks = y * 2 // len(people) * 3 + x * 3 // len(people)
    totals = np.bincount(blocks.ravel(), people.ravel())
    cut = np.count_nonzero(np.diff(blocks, axis=0)) + np.count_nonzero(np.diff(blocks, axis=1))
    return (
        anneal,
        people,
        np.pad(blocks, 1, constant_values=-1),
        totals - totals.mean(),
        TOLERANCE * totals.mean(),
        cut,
    )


@inlined
def _excess(surplus, allowed):
    return max(abs(surplus) - allowed, 0.0)


@compiled
def anneal(steps, temperature, cooling, penalty, people, blocks, surpluses, allowed, cut):
    """Start from blocks, and give a cell to a neighbour if its ring shows that nothing splits."""
    grid, surplus, best = blocks.copy(), surpluses.copy(), np.inf
    for _ in range(steps):
        temperature *= cooling
        y, x, side = 1 + randint(len(people)), 1 + randint(len(people)), RING[2 * randint(4)]
        old, new = grid[y, x], grid[y + side[0], x + side[1]]
        if new < 0 or new == old:
            continue
        moved, delta, arcs = people[y - 1, x - 1], 0, 0
        for k in range(0, 8, 2):
            beside = grid[y + RING[k][0], x + RING[k][1]]
            corner = grid[y + RING[k + 1][0], x + RING[k + 1][1]]
            following = grid[y + RING[(k + 2) % 8][0], x + RING[(k + 2) % 8][1]]
            delta += int(beside == old) - int(beside == new)
            arcs += beside == old and not (corner == old and following == old)
        more = _excess(surplus[old] - moved, allowed) - _excess(surplus[old], allowed)
        more += _excess(surplus[new] + moved, allowed) - _excess(surplus[new], allowed)
        if arcs == 1 and accepts(delta + penalty * more, temperature):
            grid[y, x], cut = new, cut + delta
            surplus[old] -= moved
            surplus[new] += moved
            if cut < best and max(surplus.max(), -surplus.min()) <= allowed:
                best = cut
    return best
