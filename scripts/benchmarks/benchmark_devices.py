"""The same call at its default settings on the CPU, on a GPU, and with device="auto".

python scripts/benchmarks/benchmark_devices.py --data DIR [--only CASE ...] [--seconds 3]
"""

import argparse
import math
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from energies import problems

import torchopt as to


def annealed(make, options, device):
    problem = make(options.data)
    run = partial(to.anneal, problem, seed=0, device=device, progress=False)
    run(seconds=min(options.seconds, 0.3))  # it loads the kernels
    result = run(seconds=options.seconds)
    value = f"{result.value:.8g}" if result.feasible else "infeasible"
    rate = result.evaluations / result.seconds
    return f"{value} in {result.seconds:.1f} s, {rate:.1e}/s, {result.chains} on {result.device}"


def asked(observations, options, device):
    def waves(**point):
        return sum(math.sin(5 * x) for x in point.values())

    space, times = dict.fromkeys("abcdef", (0, 1)), []
    optimizer = to.BayesOptimizer(space, budget=observations + 30, seed=0, device=device)
    rows = np.random.default_rng(0).random((observations, len(space)))
    points = [dict(zip(space, row, strict=True)) for row in rows]
    optimizer.tell_table(point | {"value": waves(**point)} for point in points)
    for _ in range(3):
        started = time.perf_counter()
        optimizer.run(waves, 1, progress=False)
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times):.2f} s"


def from_file(kind, path):
    return partial(annealed, lambda data: kind.read(data / path))


def own(name):
    return partial(annealed, partial(problems.load, name))


def network(data):
    torch.manual_seed(0)
    sizes = (200, 1024), (1024, 1024), (1024, 1)
    layers = [part for size in sizes for part in (torch.nn.Tanh(), torch.nn.Linear(*size))]
    bits = to.proposals.random_bits(200, torch.float32)
    return to.Energy(torch.nn.Sequential(*layers), to.proposals.Flip(), bits)


def rastrigin(data):
    return to.Continuous(
        lambda x: (x * x - 10 * (2 * math.pi * x).cos() + 10).sum(1), [(-4, 6)] * 300
    )


CASES = {
    "fnl4461": from_file(to.TSP, "tsplib/fnl4461.tsp"),
    "usa13509": from_file(to.TSP, "tsplib/usa13509.tsp"),
    **{name: from_file(to.MaxCut, f"gset/{name}.txt") for name in ("G35", "G55", "G81")},
    "tai50a": from_file(to.QAP, "qaplib/tai50a.dat"),
    **{name: own(name) for name in ("colouring", "max_sat", "roster", "routing", "maximin")},
    "network": partial(annealed, network),
    "rastrigin": partial(annealed, rastrigin),
    **{f"ask_{count}": partial(asked, count) for count in (30, 200, 600, 2000)},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda", "auto"])
    parser.add_argument("--seconds", type=float, default=3.0)
    options = parser.parse_args()
    for name in options.only:
        cells = (f"{device}: {CASES[name](options, device)}" for device in options.devices)
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
