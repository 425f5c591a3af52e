"""Small problems, and the means to drive an engine by hand."""

import math

import torch

import torchopt as to
from tests.problems.fused_checks import search_of
from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan


def couplings(size, seed=0):
    source = torch.Generator().manual_seed(seed)
    return torch.randn(size, size, generator=source, dtype=torch.float64, device="cpu").triu(1)


def spin_glass(size=8, device="cpu"):
    """An `Energy` of spins, the same as `to.Ising(couplings(size))`."""
    weights = couplings(size).to(device)
    return to.Energy(
        lambda spins: ((spins @ weights) * spins).sum(1),
        to.proposals.Flip(spins=True),
        to.proposals.random_spins(size, torch.float64),
    )


def rastrigin(x):
    return (x * x - 10 * torch.cos(2 * math.pi * x) + 10).sum(1)


def open_chains(problem, chains=32, device="cpu", exact=False):
    engine = search_of(
        problem, device, Budget(), chains=chains, engine="tensor", exact=exact
    ).stepper
    states = engine.model.starts(range(chains), 0)
    return engine, Population.of(states, engine.model.energies(states))


def advance(engine, population, steps, temperature=1.0, first=0, round_steps=4):
    temperatures = torch.full((-(-steps // round_steps), 1), temperature, dtype=torch.float64)
    return engine.advance(population, Plan(steps, round_steps, temperatures), 0, first, -math.inf)
