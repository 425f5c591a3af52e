"""Colour a graph with so few colours that some edges clash, and count the clashes."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, adjacency, compiled, labels, randint
from energies.cp_sat import bits
from energies.files import rows
from torchopt.variables import Labels

TUNED = (0.25, 0.14, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="DSJC250.5", colours=28):
    edges = [row[1:] for row in rows(data / "colouring" / f"{name}.col") if row[0] == "e"]
    a, b = np.array(edges, int).T - 1
    return a, b, int(max(a.max(), b.max())) + 1, colours


def model(a, b, vertices, colours):
    a, b = torch.tensor(a), torch.tensor(b)

    def clashes(x):
        return (x[:, a] == x[:, b]).sum(1)

    return to.Energy(clashes, Labels(vertices, colours))


def by_hand(a, b, vertices, colours):
    starts, others, _ = adjacency(vertices, np.r_[a, b], np.r_[b, a])
    return anneal, starts, others, colours


@compiled
def anneal(steps, temperature, cooling, penalty, starts, others, colours):
    x = labels(colours, len(starts) - 1)
    best = energy = (
        sum([(x[others[starts[i] : starts[i + 1]]] == x[i]).sum() for i in range(len(x))]) // 2
    )
    for _ in range(steps):
        temperature *= cooling
        i, new, delta = randint(len(x)), randint(colours), 0
        for k in range(starts[i], starts[i + 1]):
            delta += (x[others[k]] == new) - (x[others[k]] == x[i])
        if accepts(delta, temperature):
            x[i], energy = new, energy + delta
            best = min(best, energy)
    return best


def cp_sat(model, a, b, vertices, colours):
    colour, clashes = (
        [model.new_int_var(0, colours - 1, "") for _ in range(vertices)],
        bits(model, len(a)),
    )
    for u, v, clash in zip(a, b, clashes, strict=True):
        model.add(colour[u] != colour[v]).only_enforce_if(~clash)
    return clashes.sum()
