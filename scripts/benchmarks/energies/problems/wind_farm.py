"""Lay out turbines in a circle for the most energy a year, in MWh (IEA Task 37, case 1)."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, compiled, inlined, normal, randint, random
from torchopt.variables import Reals

TUNED = (300, 10, 0)  # the hand-written annealer's first and last temperature, and its penalty

DIAMETER, WAKE_GROWTH = 130.0, 0.0324555  # of a rotor in metres, and of its wake for each metre
RATED_SPEED, CUT_IN_SPEED, RATED_MWH = 9.8, 4.0, 3.35 * 8760
PER_MILLE = [25, 24, 29, 36, 63, 65, 100, 122, 63, 38, 39, 83, 213, 46, 32, 22]  # of each direction


def instance(data, name="36"):
    """Return the number of turbines, the radius, and the winds' shares, cosines and sines."""
    angles = np.radians(270 - 22.5 * np.arange(16))
    return int(name), 2000.0, np.array(PER_MILLE) / 1000, np.cos(angles), np.sin(angles)


def model(turbines, radius, shares, cos, sin):
    shares, cos, sin = torch.tensor(shares), *(torch.tensor(v)[:, None, None] for v in (cos, sin))
    a, b = torch.triu_indices(turbines, turbines, 1)

    def production(points):
        dx, dy = (points[:, None, :, None] - points[:, None, None]).unbind(-1)
        along, across = dx * cos + dy * sin, dy * cos - dx * sin  # [chains, winds, behind, ahead]
        width = WAKE_GROWTH * along.clamp(min=0) + DIAMETER / 8**0.5
        loss = (1 - (1 - (DIAMETER / 3 / width) ** 2).sqrt()) * (-0.5 * (across / width) ** 2).exp()
        speed = RATED_SPEED * (1 - torch.where(along > 0, loss, 0).square().sum(3).sqrt())
        power = ((speed - CUT_IN_SPEED) / (RATED_SPEED - CUT_IN_SPEED)).clamp(0, 1) ** 3
        return RATED_MWH * power.sum(2) @ shares

    return to.Energy(
        production,
        Reals((turbines, 2), -radius, radius),
        constraints={
            "inside": lambda points: points.norm(dim=2) - radius,
            "apart": lambda points: 2 * DIAMETER - (points[:, a] - points[:, b]).norm(dim=2),
        },
        maximize=True,
    )


def by_hand(*instance):
    return anneal, *instance


@inlined
def _squared_loss(along, across):
    width = WAKE_GROWTH * abs(along) + DIAMETER / 8**0.5
    if abs(across) > 5 * width:
        return 0.0
    return (1 - np.sqrt(1 - (DIAMETER / 3 / width) ** 2)) ** 2 * np.exp(-((across / width) ** 2))


@compiled
def anneal(steps, temperature, cooling, penalty, turbines, radius, shares, cos, sin):
    """Start on a grid, and move one turbine at a random scale, never out of the feasible set."""
    x, y = np.arange(turbines) % 6 * 500.0 - 1250, np.arange(turbines) // 6 * 500.0 - 1250
    losses = np.zeros((turbines, turbines, len(shares)))  # squared: [behind, ahead, wind]
    sums = np.zeros((turbines, len(shares)))
    tried, suffered, caused = sums.copy(), sums.copy(), sums.copy()
    best = energy = 0.0
    for step in range(steps):
        temperature *= cooling
        is_filling = step < turbines  # the first steps only fill the tables
        i, scale = (step, 0.0) if is_filling else (randint(turbines), radius * 0.001 ** random())
        u, v = x[i] + scale * normal(), y[i] + scale * normal()
        shrink = max(np.hypot(u, v) / radius * (1 + 1e-12), 1.0)
        u, v, close = u / shrink, v / shrink, 0
        for j in range(turbines):
            close += j != i and (u - x[j]) ** 2 + (v - y[j]) ** 2 < (2 * DIAMETER) ** 2
        if close:
            continue
        tried[i] = suffered[i] = caused[i] = 0
        for j in range(turbines):
            for k in range(len(shares) * (j != i)):
                along = (u - x[j]) * cos[k] + (v - y[j]) * sin[k]
                loss = _squared_loss(along, (v - y[j]) * cos[k] - (u - x[j]) * sin[k])
                suffered[j, k], caused[j, k] = loss * (along > 0), loss * (along < 0)
                tried[i, k] += suffered[j, k]
                tried[j, k] = sums[j, k] - losses[j, i, k] + caused[j, k]
        total, slope = 0.0, RATED_SPEED / (RATED_SPEED - CUT_IN_SPEED)
        for j in range(turbines):
            for k in range(len(shares)):
                total += RATED_MWH * shares[k] * (1 - slope * np.sqrt(max(tried[j, k], 0.0))) ** 3
        if is_filling or accepts(energy - total, temperature):
            x[i], y[i], losses[i], losses[:, i] = u, v, suffered, caused
            sums, tried, energy = tried, sums, total
            best = total if is_filling else max(best, total)
    return best
