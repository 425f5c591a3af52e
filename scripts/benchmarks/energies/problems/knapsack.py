"""Fill a knapsack that has ten capacities with the most profit."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, compiled, randint
from energies.cp_sat import bits
from torchopt.variables import Bits

TUNED = (100, 10, 0.5)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="10.250-00"):
    """Return the profits, the weights `[capacities, items]` and the capacities."""
    numbers = np.array((data / "knapsack" / f"{name}.txt").read_text().split(), int)
    items, limits = numbers[:2]
    profits, weights, capacities = np.split(numbers[3:], [items, items + items * limits])
    return profits, weights.reshape(limits, items), capacities[:limits]


def model(profits, weights, capacities):
    profits, weights, capacities = (torch.tensor(v).float() for v in (profits, weights, capacities))
    return to.Energy(
        lambda taken: taken.float() @ profits,
        Bits(len(profits)),
        constraints={"capacity": lambda taken: taken.float() @ weights.T - capacities},
        maximize=True,
    )


def by_hand(profits, weights, capacities):
    return anneal, profits, weights.T.copy(), capacities


@compiled
def anneal(steps, temperature, cooling, penalty, profits, weights, capacities):
    """Flip one item, and a second too if that makes the move an exchange."""
    taken, room = np.zeros(len(profits), np.int64), capacities.copy()
    profit = best = excess = 0
    for _ in range(steps):
        temperature *= cooling
        i, j = randint(len(taken)), randint(len(taken))
        first = 1 - 2 * taken[i]
        second = -first * (taken[i] != taken[j])
        gain, over = first * profits[i] + second * profits[j], 0
        for k in range(len(room)):
            over += max(first * weights[i, k] + second * weights[j, k] - room[k], 0)
        if accepts(penalty * (over - excess) - gain, temperature):
            for k in range(len(room)):
                room[k] -= first * weights[i, k] + second * weights[j, k]
            taken[i] += first
            taken[j] += second
            profit, excess = profit + gain, over
            best = best if excess else max(best, profit)
    return best


def cp_sat(model, profits, weights, capacities):
    taken = bits(model, len(profits))
    for row, capacity in zip(weights, capacities.tolist(), strict=True):
        model.add(row.astype(object) @ taken <= capacity)
    return profits.astype(object) @ taken
