"""Leave as few clauses of a random 3-SAT formula unsatisfied as possible."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, adjacency, compiled, randint
from energies.cp_sat import bits
from torchopt.variables import Bits

TUNED = (0.56, 0.12, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="2000"):
    """Return the variables of each clause, the values that satisfy it, and their number."""
    source, count = np.random.default_rng(0), int(name)
    variables = np.array([source.choice(count, 3, replace=False) for _ in range(int(4.6 * count))])
    return variables, source.integers(2, size=variables.shape), count


def model(variables, signs, count):
    variables, signs = torch.tensor(variables), torch.tensor(signs)

    def unsatisfied(x):
        return (x[:, variables] != signs).all(2).sum(1)

    return to.Energy(unsatisfied, Bits(count))


def by_hand(variables, signs, count):
    starts, clauses, order = adjacency(count, variables.ravel(), np.arange(variables.size) // 3)
    return anneal, starts, clauses, signs.ravel()[order], (signs == 0).sum(1)


@compiled
def anneal(steps, temperature, cooling, penalty, starts, clauses, signs, true_at_zero):
    x, true = np.zeros(len(starts) - 1, np.int64), true_at_zero.copy()
    best = energy = (true == 0).sum()
    for _ in range(steps):
        temperature *= cooling
        i, delta = randint(len(x)), 0
        for k in range(starts[i], starts[i + 1]):
            delta += (true[clauses[k]] == 1) * (x[i] == signs[k]) - (true[clauses[k]] == 0)
        if accepts(delta, temperature):
            x[i], energy = 1 - x[i], energy + delta
            for k in range(starts[i], starts[i + 1]):
                true[clauses[k]] += 2 * (x[i] == signs[k]) - 1
            best = min(best, energy)
    return best


def cp_sat(model, variables, signs, count):
    x, unsatisfied = bits(model, count), bits(model, len(signs))
    for clause, wanted, slack in zip(x[variables], signs, unsatisfied, strict=True):
        literals = [bit if sign else ~bit for bit, sign in zip(clause, wanted, strict=True)]
        model.add_bool_or([*literals, slack])
    return unsatisfied.sum()
