"""Assign jobs to agents of limited capacity at the least cost (generalised assignment)."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    labels,
    randint,
)
from energies.cp_sat import one_of
from torchopt.variables import Labels

TUNED = (8, 1, 3)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="200", agents=10):
    """Return the costs and sizes `[jobs, agents]` and the capacities, of the hard type D."""
    source = np.random.default_rng(0)
    sizes = source.integers(1, 101, (int(name), agents))
    return (
        111 - sizes + source.integers(-10, 11, sizes.shape),
        sizes,
        8 * sizes.sum(0) // (10 * agents),
    )


def model(costs, sizes, capacities):
    costs, sizes, capacities = map(torch.tensor, (costs, sizes, capacities))
    jobs = torch.arange(len(costs))

    def overload(agent):
        loads = agent.new_zeros(len(agent), len(capacities))
        return loads.scatter_add(1, agent, sizes[jobs, agent]) - capacities

    return to.Energy(
        lambda agent: costs[jobs, agent].sum(1),
        Labels(*costs.shape),
        constraints={"capacity": overload},
    )


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, costs, sizes, capacities):
    """Shift one job or swap two."""
    agent, over, cost = labels(len(capacities), len(costs)), -capacities, 0
    for job, own in enumerate(agent):
        over[own], cost = over[own] + sizes[job, own], cost + costs[job, own]
    excess, best = np.maximum(over, 0).sum(), np.inf
    for step in range(steps):
        temperature *= cooling
        i, j, swaps = randint(len(agent)), randint(len(agent)), step % 4 > 0
        a, b = agent[i], agent[j] if swaps else randint(len(over))
        delta = costs[i, b] - costs[i, a] + swaps * (costs[j, a] - costs[j, b])
        over_a, over_b = (
            over[a] - sizes[i, a] + swaps * sizes[j, a],
            over[b] + sizes[i, b] - swaps * sizes[j, b],
        )
        more = max(over_a, 0) + max(over_b, 0) - max(over[a], 0) - max(over[b], 0)
        if a != b and accepts(delta + penalty * more, temperature):
            over[a], over[b], cost, excess = over_a, over_b, cost + delta, excess + more
            agent[j], agent[i] = a if swaps else agent[j], b
            best = best if excess else min(best, cost)
    return best


def cp_sat(model, costs, sizes, capacities):
    chosen = one_of(model, *costs.shape)
    for load, capacity in zip(
        (chosen * sizes.astype(object)).sum(0), capacities.tolist(), strict=True
    ):
        model.add(load <= capacity)
    return (chosen * costs.astype(object)).sum()
