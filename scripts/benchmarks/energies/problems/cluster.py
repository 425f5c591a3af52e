"""Arrange 55 atoms for the least Lennard-Jones energy. The best known is -279.248."""

import torch

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    inlined,
    labels,
    randint,
    random,
)
from torchopt.variables import Reals

TUNED = (0.35, 0.02, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="55"):
    """Return the number of atoms, and half the side of their box."""
    return int(name), 0.7 * int(name) ** (1 / 3)


def model(atoms, half_side):
    a, b = torch.triu_indices(atoms, atoms, 1)

    def potential(points):
        sixth = (points[:, a] - points[:, b]).square().sum(2) ** -3
        return 4 * (sixth * (sixth - 1)).sum(1)

    return to.Energy(potential, Reals((atoms, 3), -half_side, half_side))


def by_hand(*instance):
    return anneal, *instance


@inlined
def _binding(points, i, x, y, z):
    total = 0.0
    for j in range(points.shape[1]):
        squared = (x - points[0, j]) ** 2 + (y - points[1, j]) ** 2 + (z - points[2, j]) ** 2
        sixth = (j != i) / (squared + (j == i)) ** 3
        total += 4 * sixth * (sixth - 1)
    return total


@compiled
def anneal(steps, temperature, cooling, penalty, atoms, half_side):
    """Move one atom by a step that keeps four in ten accepted, and quench in the last hundredth."""
    points, reach = (labels(10**6, (3, atoms)) / 5e5 - 1) * half_side, 0.3
    for step in range(steps):
        temperature *= cooling if step < 0.99 * steps else 1 - 1000 / max(steps, 2000)
        i = randint(atoms)
        x = points[0, i] + reach * (random() - 0.5)
        y = points[1, i] + reach * (random() - 0.5)
        z = points[2, i] + reach * (random() - 0.5)
        delta = _binding(points, i, x, y, z) - _binding(
            points, i, points[0, i], points[1, i], points[2, i]
        )
        if max(abs(x), abs(y), abs(z)) <= half_side and accepts(delta, temperature):
            points[0, i], points[1, i], points[2, i], reach = x, y, z, reach * 1.003
        else:
            reach /= 1.002
    energy = 0.0
    for i in range(atoms):
        energy += _binding(points, i, points[0, i], points[1, i], points[2, i]) / 2
    return energy
