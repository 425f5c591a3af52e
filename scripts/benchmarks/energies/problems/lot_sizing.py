"""Plan how much of each product to make each week, on one line of limited capacity."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    randint,
    random,
)
from energies.cp_sat import bits
from torchopt.variables import Integers

TUNED = (100, 8, 40)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="12", weeks=20):
    """Return the demands `[products, weeks]`, the set-up and holding costs, and the capacity."""
    source, products = np.random.default_rng(0), int(name)
    demands = source.integers(0, 20, (products, weeks))
    demands[:, 0] //= 2
    capacity = int(1.2 * demands.sum() / weeks)
    return demands, source.integers(50, 200, products), source.integers(1, 4, products), capacity


def model(demands, setups, holding, capacity):
    demands, setups, holding = map(torch.tensor, (demands, setups[:, None], holding[:, None]))

    def stock(made):
        return (made - demands).cumsum(2)

    return to.Energy(
        lambda made: (setups * (made > 0) + holding * stock(made).relu()).sum((1, 2)),
        Integers(demands.shape, 0, capacity),
        constraints={
            "shortage": lambda made: -stock(made),
            "capacity": lambda made: made.sum(1) - capacity,
        },
    )


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, demands, setups, holding, capacity):
    """Start by making each week's demand, and shift a lot, or part of one, to a week close by."""
    made, stock, over = demands.copy(), np.zeros_like(demands), demands.sum(0) - capacity
    cost, excess, best = (setups * (made > 0).sum(1)).sum(), np.maximum(over, 0).sum(), np.inf
    for _ in range(steps):
        temperature *= cooling
        p, a = randint(len(made)), randint(len(over))
        b = a + randint(9) - 4
        if b == a or not 0 <= b < len(over) or made[p, a] == 0:
            continue
        most = made[p, a]
        for week in range(a, b):  # making later must leave no shortage
            most = min(most, stock[p, week])
        moved = most if random() < 0.5 else randint(most + 1)
        delta = holding[p] * moved * (a - b) + setups[p] * (
            int(made[p, b] == 0) - int(moved == made[p, a])
        )
        more = max(over[a] - moved, 0) - max(over[a], 0) + max(over[b] + moved, 0) - max(over[b], 0)
        if moved and accepts(delta + penalty * more, temperature):
            made[p, a], made[p, b] = made[p, a] - moved, made[p, b] + moved
            over[a], over[b] = over[a] - moved, over[b] + moved
            for week in range(min(a, b), max(a, b)):
                stock[p, week] += moved if b < a else -moved
            cost, excess = cost + delta, excess + more
            best = best if excess else min(best, cost)
    return best


def cp_sat(model, demands, setups, holding, capacity):
    made = np.array([model.new_int_var(0, capacity, "") for _ in demands.flat]).reshape(
        demands.shape
    )
    runs, stock = bits(model, *demands.shape), (made - demands.astype(object)).cumsum(1)
    for amount, run, left in zip(made.flat, runs.flat, stock.flat, strict=True):
        model.add(amount <= capacity * run)
        model.add(left >= 0)
    for total in made.sum(0):
        model.add(total <= capacity)
    return setups.astype(object) @ runs.sum(1) + holding.astype(object) @ stock.sum(1)
