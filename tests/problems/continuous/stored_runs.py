"""The calls behind the checkpoints in fixtures/.

Run this file with a release, and a folder as its argument, to store that release's format.
"""

import sys
from pathlib import Path

import numpy as np

import torchopt as to


def ripples(x):
    return float((x**2 - 3 * np.cos(5 * x)).sum())


def floor(x):
    return 1.5 - x.sum()


CALLS = {
    "evaluations": {"evaluations": 6000},
    "seconds": {"seconds": 0.4},
    "tempering": {"evaluations": 6000, "strategy": "tempering"},
    "schedule": {"steps": 500, "chains": 8, "schedule": "linear", "initial": [2, 2, 2]},
}


def run(name, **options):
    problem = to.Continuous(
        ripples, [(-5, 5)] * 3, integrality=[1, 0, 0], constraints={"floor": floor}, batched=False
    )
    return to.anneal(problem, seed=1, device="cpu", **CALLS[name] | options)


if __name__ == "__main__":
    for name in CALLS:
        path = Path(sys.argv[1], f"{name}.safetensors")
        run(name, checkpoint=path, callback=lambda now: now.steps >= 100)
