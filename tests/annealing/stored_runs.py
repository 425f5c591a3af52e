"""The calls behind the checkpoints in fixtures/, one for every problem and strategy.

Run this file with a release, and a folder as its argument, to store that release's format.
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


def run(name, **options):
    make, particular = CALLS[name]
    usual = {"steps": STEPS, "chains": CHAINS, "seed": 3, "device": "cpu"}
    return to.anneal(make(), **usual | particular | options)


if __name__ == "__main__":
    for name in CALLS:
        path = Path(sys.argv[1], f"{name}.safetensors")
        run(name, checkpoint=path, callback=lambda now: now.steps >= STEPS // 5)
