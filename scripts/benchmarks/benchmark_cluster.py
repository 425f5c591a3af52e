"""What checkpoints cost, and what more ranks gain, on 2,000 random cities.

    python scripts/benchmarks/benchmark_cluster.py checkpoints [--device cuda]
    OMP_NUM_THREADS=1 torchrun --nproc-per-node N scripts/benchmarks/benchmark_cluster.py ranks

Targets: checkpoints under 2% of a run at the default interval; two one-thread ranks do 1.8 times
the work of one.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import torchopt as to
from torchopt.annealing.checkpoint.checkpointer import DEFAULT_INTERVAL, DEFAULT_SHARE, Checkpointer

PROBLEM = to.TSP.random(2000, seed=0)


def checkpoints(device: str, seconds: float) -> None:
    """Times each save, since a run's own time varies by more than they cost."""
    save, times = Checkpointer.save, []

    def timed(*arguments: object) -> None:
        started = time.perf_counter()
        save(*arguments)
        times.append(time.perf_counter() - started)

    for chains in (2, 256, 4096):
        times.clear()
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(Checkpointer, "save", timed),
        ):
            path = Path(folder, "run.safetensors")
            options = {"chains": chains, "device": device, "strategy": "independent"}
            to.anneal(PROBLEM, seconds=seconds, checkpoint=path, checkpoint_every=0.5, **options)
            cost, size = sum(times) / len(times), path.stat().st_size / 1e6
        interval = max(DEFAULT_INTERVAL, cost / DEFAULT_SHARE)
        print(
            f"{chains:5} chains: {size:.1f} MB in {1e3 * cost:.0f} ms, "
            f"{cost / interval:.2%} of the default interval, {interval:.0f} s"
        )


def ranks(device: str, seconds: float) -> None:
    options = {"device": device, "distributed": True, "progress": False}
    to.anneal(PROBLEM, steps=100, chains=8, **options)
    alone = to.anneal(PROBLEM, seconds=seconds, strategy="independent", **options)
    bred = to.anneal(PROBLEM, steps=128 * PROBLEM.size, chains=128, seed=0, **options)
    ladders = to.anneal(PROBLEM, seconds=seconds, strategy="tempering", chains=256, **options)
    if os.environ.get("RANK", "0") == "0":
        for run in alone, ladders:
            print(f"{run.strategy}: {run.evaluations / run.seconds:.3g} proposals a second")
        print(f"recombination of 128 chains: length {bred.value:.4f} in {bred.seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["checkpoints", "ranks"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=3.0)
    arguments = parser.parse_args()
    {"checkpoints": checkpoints, "ranks": ranks}[arguments.part](
        arguments.device, arguments.seconds
    )
