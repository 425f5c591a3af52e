"""Runs for the tests of checkpoints and ranks, which also start this file as a program.

python job.py FOLDER NAME...: make each named run with a checkpoint, and write its outcome.
"""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch

import torchopt as to


def tour():
    return to.TSP(np.random.default_rng(0).integers(0, 999, (150, 2)), metric="euc_2d")


def glass():
    return to.Ising(np.triu(np.random.default_rng(0).normal(size=(60, 60)), 1))


def assignment():
    return to.QAP(*np.random.default_rng(0).integers(0, 9, (2, 14, 14)))


def ripples():
    def energy(x):
        return (x**2 - 3 * torch.cos(5 * x)).sum(-1)

    return to.Energy(energy, to.variables.Reals(4, -4, 5))


SHARED = ["resampling", "batch", "tempering", "population"]
RUNS = {
    **{
        f"fused {name}": (tour, name, "fused", 20_000)
        for name in [*SHARED, "independent", "recombination"]
    },
    **{f"tensor {name}": (ripples, name, "tensor", 192) for name in SHARED},
    "fused glass": (glass, None, "fused", 6000),
    "fused assignment": (assignment, None, "fused", 3000),
    "tensor tour": (tour, None, "tensor", 192),
}


def run(name, **options):
    make, strategy, engine, steps = RUNS[name]
    usual = {"steps": steps, "chains": 33, "seed": 5, "strategy": strategy, "engine": engine}
    return to.anneal(make(), **usual | {"device": "cpu"} | options)


def outcome(result):
    assert result.value == result.problem.evaluate(result.solution)
    details = {name: str(figure) for name, figure in result.details.items()}
    return [
        result.stop_reason,
        result.steps,
        result.solution.tolist(),
        result.solutions.tolist(),
        details,
    ]


def main(folder, *names):
    rank = os.environ.get("RANK", "0")

    def hazard(record):
        """Slow enough to be killed in mid-run; and rank 1 dies once, if asked to."""
        Path(folder, "running").touch()
        time.sleep(float(os.environ.get("PAUSE", "0")))
        if rank == "1" and record.steps > 5000 and (fuse := Path(folder, "die")).exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    for name in names:
        path = Path(folder, f"{name}.safetensors")
        every = float(os.environ.get("EVERY", "0"))
        result = run(
            name, checkpoint=path, checkpoint_every=every, distributed=True, callback=hazard
        )
        Path(folder, f"{name} {rank}.json").write_text(json.dumps(outcome(result)))


def main_with(environment, *arguments):
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    if "FATAL_SAVE" in os.environ:
        saves, write = itertools.count(1), Path.write_bytes

        def write_half_and_die(path, data):
            if next(saves) == int(os.environ["FATAL_SAVE"]):
                write(path, data[: len(data) // 2])
                os.kill(os.getpid(), signal.SIGKILL)
            return write(path, data)

        Path.write_bytes = write_half_and_die
    main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
