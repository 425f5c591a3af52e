"""Cover all the elements with sets of the least total cost."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, adjacency, compiled, randint
from energies.cp_sat import bits
from torchopt.variables import Bits

TUNED = (3.2, 0.5, 6.25)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="5000"):
    """Return which of the sets hold each of 500 elements, and their costs."""
    source = np.random.default_rng(0)
    return source.random((500, int(name))) < 0.02, source.integers(10, 31, int(name))


def model(holds, costs):
    holds, costs = torch.tensor(holds).float(), torch.tensor(costs)
    return to.Energy(
        lambda x: (x * costs).sum(1),
        Bits(len(costs)),
        constraints={"uncovered": lambda x: x.float() @ holds.T == 0},
    )


def by_hand(holds, costs):
    starts, elements, _ = adjacency(len(costs), *holds.T.nonzero())
    return anneal, starts, elements, costs, len(holds)


@compiled
def anneal(steps, temperature, cooling, penalty, starts, elements, costs, bare):
    x, covers, best, cost = np.zeros(len(costs), np.int64), np.zeros(bare, np.int64), np.inf, 0
    for _ in range(steps):
        temperature *= cooling
        i, turning = randint(len(x)), 0
        for k in range(starts[i], starts[i + 1]):
            turning += covers[elements[k]] == x[i]
        step = 1 - 2 * x[i]
        if accepts(step * (costs[i] - penalty * turning), temperature):
            x[i], cost, bare = x[i] + step, cost + step * costs[i], bare - step * turning
            for k in range(starts[i], starts[i + 1]):
                covers[elements[k]] += step
            best = best if bare else min(best, cost)
    return best


def cp_sat(model, holds, costs):
    x = bits(model, len(costs))
    for row in holds:
        model.add_bool_or(x[row])
    return costs.astype(object) @ x
