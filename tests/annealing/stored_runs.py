"""The calls behind the checkpoints in fixtures/, one for every problem and strategy.

Run this file with a release, and a folder as its argument, to store that release's format. Stored
files hold digests of the functions below, so their code must not change.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import torchopt as to

STEPS, CHAINS = 480, 8


def numbers(*shape):
    """Irregular, and the same with any NumPy."""
    return (np.arange(np.prod(shape)) ** 3 % 101).reshape(shape)


def shortfall(bits):
    return (bits @ torch.arange(1.0, 11.0, dtype=bits.dtype, device=bits.device) - 20.5).abs()


def nudge(points, generator):
    return points + 0.1 * torch.randn(points.shape, generator=generator, dtype=points.dtype)


def surplus(bits):
    return bits.sum(1) - 4


def plain_cost(order, weights):
    return (order * weights).sum()


def swap_difference(order, i, j, weights):
    return (order[j] - order[i]) * (weights[i] - weights[j])


def apply_swap(order, i, j, weights):
    order[i], order[j] = order[j], order[i]


def torus(side):
    """Couplings of ±1 on a square lattice."""
    sites, signs = np.arange(side**2).reshape(side, side), 1 - 2 * (numbers(2, side**2) % 2)
    ends = [np.roll(sites, 1, axis).ravel() for axis in (0, 1)]
    return {(k, int(ends[axis][k])): int(signs[axis, k]) for axis in (0, 1) for k in range(side**2)}


def one_of_each(size):
    """An assignment as a QUBO, with a penalty on each row and column."""
    ones, eye = np.ones((size, size), int), np.eye(size, dtype=int)
    penalty = np.kron(eye, ones) + np.kron(ones, eye) - 4 * np.eye(size**2, dtype=int)
    return 200 * penalty + np.diag(numbers(size**2))


def limited_energy():
    moves = to.proposals.Mix(to.proposals.Flip(), to.proposals.Swap())
    bits = to.proposals.random_bits(10, torch.float32)
    return to.Energy(shortfall, moves, bits, constraints={"four": surplus})


PROBLEMS = {
    "tour": lambda: to.TSP(numbers(16, 2), metric="euc_2d"),
    "path": lambda: to.TSP(distances=numbers(9, 9) / 7, closed=False, start=2),
    "qubo": lambda: to.QUBO(numbers(10, 10) - 50),
    "ising": lambda: to.Ising({(k, (k + 3) % 10): k % 3 - 0.5 for k in range(10)}, {2: 1}),
    "maxcut": lambda: to.MaxCut(np.triu(numbers(10, 10) % 2, 1)),
    "qap": lambda: to.QAP(*numbers(2, 7, 7)),
    "energy": lambda: to.Energy(
        shortfall, to.proposals.Flip(), to.proposals.random_bits(10, torch.float32)
    ),
    "continuous": lambda: to.Continuous(lambda x: (x**2 - torch.cos(5 * x)).sum(1), [(-4, 5)] * 2),
}
STRATEGIES = {
    "default": None,
    "batch": to.strategies.Batch(runs=3),
    "tempering": to.strategies.Tempering(rungs=4, swap_every=16),
    "population": to.strategies.PopulationAnnealing(stages=12),
}
CALLS = {
    f"{problem}-{strategy}": (PROBLEMS[problem], {"strategy": STRATEGIES[strategy]})
    for problem in PROBLEMS
    for strategy in STRATEGIES
}
CALLS |= {
    "tour-independent": (PROBLEMS["tour"], {"strategy": "independent"}),
    "tour-tensor": (PROBLEMS["tour"], {"engine": "tensor"}),
    "tour-seconds": (PROBLEMS["tour"], {"steps": None, "chains": None, "seconds": 0.25}),
    "qubo-initial": (PROBLEMS["qubo"], {"initial": [1] * 10, "schedule": lambda p: 9 - 8 * p}),
    "ising-exact-tempering": (
        PROBLEMS["ising"],
        {"strategy": to.strategies.Tempering(temperatures=[1, 2], burn_in=0.1, exact=True)},
    ),
    "ising-exact-population": (
        PROBLEMS["ising"],
        {"strategy": to.strategies.PopulationAnnealing(stages=12, exact=True)},
    ),
    "energy-own-proposal": (
        lambda: to.Energy(
            lambda x: x.square().sum(1), nudge, lambda n, g: torch.rand(n, 3, generator=g)
        ),
        {},
    ),
}
FORMAT_1 = list(CALLS)
CALLS |= {
    "energy-constraints": (limited_energy, {}),
    "energy-constraints-tensor": (limited_energy, {"engine": "tensor"}),
    "energy-seconds": (PROBLEMS["energy"], {"steps": None, "chains": None, "seconds": 0.25}),
    "energy-plain": (
        lambda: to.Energy(
            plain_cost,
            to.proposals.Swap(),
            to.proposals.random_permutations(9),
            batched=False,
            args=(numbers(9),),
        ),
        {},
    ),
    "rules": (
        lambda: to.Rules(
            plain_cost,
            swap_difference,
            apply_swap,
            to.proposals.random_permutations(9),
            moves=(9, 9),
            args=(numbers(9),),
        ),
        {},
    ),
    "continuous-constraints": (
        lambda: to.Continuous(
            lambda x: -x.prod(1), [(0, 5)] * 2, integrality=[1, 0], constraints={"four": surplus}
        ),
        {"steps": None, "chains": None, "evaluations": 4000},
    ),
    "ising-packed": (lambda: to.Ising(torus(15)), {"chains": 32}),
    "ising-replicas": (
        lambda: to.Ising(torus(6)),
        {"strategy": to.strategies.Tempering(temperatures=[1, 2], burn_in=0.1, exact=True)},
    ),
    "qubo-penalties": (lambda: to.QUBO(one_of_each(4)), {}),
}
FORMAT_2 = [
    name
    for name in CALLS
    if name.startswith(("tour", "energy", "continuous"))
    or not name.endswith(("-batch", "-tempering", "-population"))
    or "exact" in name
]


def run(name, **options):
    make, particular = CALLS[name]
    usual = {"steps": STEPS, "chains": CHAINS, "seed": 3, "device": "cpu"}
    return to.anneal(make(), **usual | particular | options)


if __name__ == "__main__":
    for name in FORMAT_2:
        path = Path(sys.argv[1], f"{name}.safetensors")
        run(name, checkpoint=path, callback=lambda now: now.steps >= STEPS // 5)
