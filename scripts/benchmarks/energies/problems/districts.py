"""Cut a map into six connected districts of equal population, along the fewest edges."""

import numpy as np
from scipy import ndimage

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


def cut_edges(district, people):
    edges = 0
    for y in range(len(people)):
        for x in range(1, len(people)):
            edges += int(district[y, x] != district[y, x - 1]) + int(
                district[x, y] != district[x - 1, y]
            )
    return edges


def imbalance(district, people):
    totals = np.zeros(DISTRICTS)
    for y, x in np.ndindex(people.shape):
        totals[district[y, x]] += people[y, x]
    return np.abs(totals - totals.mean()) - TOLERANCE * totals.mean()


def root(parents, cell):
    while parents[cell] != cell:
        cell = parents[cell]
    return cell


def extra_pieces(district, people):
    """Join each cell to those of its district above it and to its left, and count the pieces."""
    width, parents, pieces = len(people), np.arange(people.size), people.size
    for y, x in np.ndindex(people.shape):
        for v, u in (y - 1, x), (y, x - 1):
            if min(v, u) >= 0 and district[v, u] == district[y, x]:
                a, b = root(parents, y * width + x), root(parents, v * width + u)
                parents[max(a, b)], pieces = min(a, b), pieces - (a != b)
    return pieces - DISTRICTS


def model(people):
    cells = np.arange(people.size).reshape(people.shape)
    edges = np.hstack([[grid[1:].ravel(), grid[:-1].ravel()] for grid in (cells, cells.T)])
    return to.Energy(
        cut_edges,
        Labels(people.shape, DISTRICTS, edges=edges),
        constraints={"balance": imbalance, "pieces": extra_pieces},
        batched=False,
        args=(people,),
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
