"""A few problems, each of one form, since every new form is compiled."""

import itertools

import numpy as np
import torch

import torchopt as to
from torchopt.problems.proposals import (
    Insert,
    Mix,
    Relabel,
    Swap,
    random_categories,
    random_permutations,
)


def graph(sites=6, edges=12, seed=0):
    source = torch.Generator().manual_seed(seed)
    a, b = torch.randint(sites, (2, edges), generator=source)
    return a, b, torch.randint(1, 5, (edges,), generator=source)


def clashes(x, a, b, weights):
    return (weights * (x[:, a] == x[:, b])).sum(1)


def potts(sites=6, labels=3, energy=clashes, args=None):
    return to.Energy(
        energy,
        Relabel(labels),
        random_categories(sites, labels),
        args=args or graph(sites, 2 * sites),
    )


def knapsacks(capacity=1.0, least=2, items=8):
    """Label 0 leaves an item out. At least `least` must be taken."""
    sizes, values = torch.rand(2, items, generator=torch.Generator().manual_seed(1)).double()
    sizes, values = ((1024 * each).round() / 1024 for each in (sizes, values))  # so sums are exact

    def overload(x):
        loads = sizes.new_zeros(len(x), 3).scatter_add(1, x, sizes.expand_as(x))
        return loads[:, 1:] - capacity

    return to.Energy(
        lambda x: ((x > 0) * values).sum(1),
        Mix(Relabel(3), Swap()),
        random_categories(items, 3),
        maximize=True,
        constraints={"capacity": overload, "enough": lambda x: (x > 0).sum(1) < least},
    )


TIMES = np.random.default_rng(0).integers(1, 30, (6, 3))
DUE = [60, 200, 200, 200, 200, 40]  # a list, which Numba alone would refuse


def finishes(order, times):
    ends, finish = np.zeros(times.shape[1]), np.zeros(len(order))
    for job in order:
        for machine in range(len(ends)):
            ends[machine] = (
                max(ends[machine], ends[machine - 1] * (machine > 0)) + times[job, machine]
            )
        finish[job] = ends[-1]
    return finish


def flow_shop():
    return to.Energy(
        lambda order, times: finishes(order, times).max(),
        Insert(),
        random_permutations(6),
        constraints={"late": lambda order, times: finishes(order, times)[0] - DUE[0]},
        batched=False,
        args=(TIMES,),
    )


def all_states(sites, labels):
    return torch.tensor(list(itertools.product(range(labels), repeat=sites)))


def optimum(problem, states):
    return problem.sign * float(
        problem.model(states.device, states.device, False).energies(states).min()
    )
