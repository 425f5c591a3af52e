"""Tours beside fast-tsp, LKH (through elkai) and simanneal, on TSPLIB with its cities shuffled.

    python scripts/benchmarks/benchmark_tsp.py --data DIR [PART ...] [--device cuda]

torchopt runs with its defaults, and its time includes building the problem. It stops on reaching
the known optimum, which changes no gap. The peers are handed their matrix for free.
"""

import argparse
import csv
import math
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import mean, median
from typing import Any

import numba
import numpy as np
import torch

import torchopt as to
from torchopt.formats.cities import Cities, read_cities

LINHP318_FIXED_EDGE = 3869  # its published optimum leaves this out


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.seeds = options, range(options.seeds)
        self.optima, self.sizes, self.paths = {}, {}, {}
        for folder, suffix in [("tsplib", "tsp"), ("atsp", "atsp")]:
            with (options.data / folder / "best_known.csv").open() as file:
                for row in csv.DictReader(file):
                    name = row["name"]
                    self.optima[name], self.sizes[name] = int(row["best_known"]), int(row["n"])
                    self.paths[name] = options.data / folder / f"{name}.{suffix}"
        if "linhp318" in self.optima:
            self.optima["linhp318"] += LINHP318_FIXED_EDGE

    def names(self, least: int, most: int, suffix: str = ".tsp") -> list[str]:
        fitting = [name for name, size in self.sizes.items() if least <= size <= most]
        chosen = [name for name in fitting if self.paths[name].suffix == suffix]
        return self.options.instances or sorted(chosen, key=self.sizes.__getitem__)

    def shuffled(self, name: str, seed: int) -> to.TSP:
        file = cached_cities(self.paths[name])
        order = np.random.default_rng(seed).permutation(self.sizes[name])
        return to.TSP(
            points=None if file.points is None else file.points[order],
            distances=None if file.distances is None else file.distances[np.ix_(order, order)],
            metric=file.metric,
            fixed_edges=None if file.fixed_edges is None else order.argsort()[file.fixed_edges],
        )

    def gap(self, name: str, length: float) -> float:
        return 100 * (length / self.optima[name] - 1)

    def ours(self, name: str, seed: int, seconds: float, **options: Any) -> tuple[float, float]:
        """The gap in percent, and the time taken."""
        cached_cities(self.paths[name])
        started = time.perf_counter()
        problem = self.shuffled(name, seed)
        left = seconds - (time.perf_counter() - started)
        options |= {"seed": seed, "target": self.optima[name], "device": self.options.device}
        result = to.anneal(problem, seconds=left, progress=False, **options)
        return self.gap(name, result.value), time.perf_counter() - started

    def peer(self, name: str, seed: int, solve: Callable[[Any], list[int]]) -> tuple[float, float]:
        problem = self.shuffled(name, seed)
        cities = torch.arange(problem.size)
        matrix = torch.cat(
            [problem.between(rows[:, None], cities).int() for rows in cities.split(64)]
        )
        started = time.perf_counter()
        tour = solve(matrix.numpy())
        seconds = time.perf_counter() - started
        return self.gap(name, problem.evaluate(tour[: problem.size])), seconds


@cache
def cached_cities(path: Path) -> Cities:
    return read_cities(path)


def quality(bench: Bench) -> None:
    """1,000 to 6,000 cities. Target: half of fast-tsp's mean gap, at 5 s and at 30 s."""
    import fast_tsp

    threads = torch.get_num_threads()
    for seconds in bench.options.seconds or [1, 5, 30]:

        def solve(matrix: Any, seconds: float = seconds) -> list[int]:
            return fast_tsp.find_tour(matrix, seconds, max_threads=threads)

        rows = []
        for name in bench.names(1000, 6000):
            if name == "dsj1000":  # fast-tsp refuses distances above 65,535
                continue
            ours = mean(bench.ours(name, seed, seconds)[0] for seed in bench.seeds)
            theirs = mean(bench.peer(name, seed, solve)[0] for seed in bench.seeds)
            rows.append((ours, theirs))
            print(f"{seconds:g} s {name:9} torchopt {ours:.4f}%  fast-tsp {theirs:.4f}%")
        ours, theirs = np.mean(rows, axis=0)
        print(f"{seconds:g} s {'mean':9} torchopt {ours:.4f}%  fast-tsp {theirs:.4f}%")


def lkh(bench: Bench) -> None:
    """One run of LKH, and our time to the optimum within as long."""
    import elkai

    for name in bench.names(1000, 2500):
        gap, seconds = bench.peer(name, 0, lambda m: elkai.DistanceMatrix(m.tolist()).solve_tsp(1))
        ours, taken = bench.ours(name, 0, seconds)
        print(
            f"{name:9} elkai {gap:.4f}% in {seconds:.1f} s  torchopt {ours:.4f}% in {taken:.1f} s"
        )


def report(bench: Bench, names: list[str], seconds: float, **options: Any) -> None:
    solved = []
    for limit in bench.options.seconds or [seconds]:
        for name in names:
            gaps, times = zip(
                *(bench.ours(name, seed, limit, **options) for seed in bench.seeds), strict=True
            )
            solved += [gap == 0 for gap in gaps]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"{name:9} mean {mean(gaps):.4f}%  worst {max(gaps):.4f}%  "
                f"median {median(times):.2f} s  peak {peak:.2f} GB"
            )
    print(f"optimal in {sum(solved)} of {len(solved)} runs")


def small(bench: Bench) -> None:
    """Up to 500 cities. Target: the optimum within 1 s in 95% of runs."""
    report(bench, bench.names(1, 500), 1)


def large(bench: Bench) -> None:
    """Targets in 60 s and 2 GB: 0.5% on usa13509 and d18512, 2% on pla85900."""
    report(bench, bench.names(10_000, 100_000), 60)


def asymmetric(bench: Bench) -> None:
    """Target: 0.1% in 5 s."""
    report(bench, bench.names(1, 1000, ".atsp"), 5)


def independent(bench: Bench) -> None:
    """Annealing alone. Targets in 5 s: 1% on pr1002, 3% on fl1577."""
    report(bench, bench.options.instances or ["pr1002", "fl1577"], 5, strategy="independent")


def unbudgeted(bench: Bench) -> None:
    """No options at all. Target: under a second for 100 cities."""
    for name in bench.options.instances or ["kroA100", "rd100", "pcb442", "pr1002", "rl5915"]:
        runs = [
            to.anneal(bench.shuffled(name, seed), seed=seed, progress=False) for seed in bench.seeds
        ]
        gap = mean(bench.gap(name, run.value) for run in runs)
        print(f"{name:9} mean {gap:.4f}%  longest {max(run.seconds for run in runs):.2f} s")


def rate(bench: Bench) -> None:
    """Proposals a second on pr1002, cooling over the default range. Targets: the prototype's on
    one core, 200 times simanneal's, 1.8 times one core's on two, and 3e10 on an H100."""
    problem, threads, steps = bench.shuffled("pr1002", 0), torch.get_num_threads(), 20_000_000

    def ours(device: str, steps: int) -> float:
        result = to.anneal(
            problem, steps=steps, strategy="independent", device=device, progress=False
        )
        return result.chains * steps / result.seconds

    schedule = to.anneal(problem, steps=1, strategy="independent").schedule
    temperatures = schedule(np.linspace(0, 1, 1000), np.zeros(1000))
    for count in sorted({1, threads}):
        torch.set_num_threads(count)
        print(f"torchopt, {count} threads {median(ours('cpu', steps) for _ in bench.seeds):.3g}")
    if bench.options.device.startswith("cuda"):
        ours(bench.options.device, 1000)
        print(f"torchopt, GPU {ours(bench.options.device, steps // 2):.3g}")
    if bench.options.prototype:
        rates = [prototype_rate(bench, temperatures, steps // 1000) for _ in bench.seeds]
        print(f"prototype {median(rates):.3g}")
    print(f"simanneal {simanneal_rate(problem, temperatures):.3g}")


def prototype_rate(bench: Bench, temperatures: Any, steps: int) -> float:
    sys.path.insert(0, str(bench.options.prototype))
    sys.dont_write_bytecode, numba.config.CACHE_DIR = True, tempfile.mkdtemp()  # leave it clean
    import chain_drivers
    import chain_rules
    import chain_setup

    data = chain_setup.load_tsp(bench.paths["pr1002"])
    kernel, keys = chain_drivers.cpu_kernel(*chain_rules.TSP), chain_setup.chain_keys(1)
    for count in (1, steps):  # the first call compiles
        start, started = chain_setup.tsp_start(data[0], 1), time.perf_counter()
        kernel(data, *start, keys, temperatures.astype(np.float32), count)
    return steps * len(temperatures) / (time.perf_counter() - started)


def simanneal_rate(problem: to.TSP, temperatures: Any, steps: int = 300_000) -> float:
    from simanneal import Annealer

    points = problem.points.tolist()

    def leg(a: int, b: int) -> int:
        return int(math.dist(points[a], points[b]) + 0.5)

    class Tour(Annealer):
        copy_strategy, updates = "slice", 0
        Tmax, Tmin = temperatures[0], temperatures[-1]

        def move(self) -> int:
            tour, i = self.state, random.randrange(1, len(points) - 2)
            j = random.randrange(i + 1, len(points) - 1)
            p, a, d, c = tour[i - 1], tour[i], tour[j], tour[j + 1]
            tour[i : j + 1] = tour[j : i - 1 : -1]
            return leg(p, d) + leg(a, c) - leg(p, a) - leg(d, c)

        def energy(self) -> float:
            return problem.evaluate(self.state)

    annealer = Tour(list(range(problem.size)))
    annealer.steps, started = steps, time.perf_counter()
    annealer.anneal()
    return steps / (time.perf_counter() - started)


PARTS = {
    part.__name__: part
    for part in (rate, independent, small, unbudgeted, asymmetric, large, quality, lkh)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="holds tsplib/ and atsp/")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, nargs="+")
    parser.add_argument("--instances", nargs="+")
    parser.add_argument("--prototype", type=Path, help="a folder with the prototype's kernel")
    bench = Bench(parser.parse_args())
    for name in ("berlin52", "br17", "pla85900"):  # compile each kind of kernel before any timing
        to.anneal(
            bench.shuffled(name, 0),
            steps=100,
            chains=2,
            device=bench.options.device,
            strategy="recombination",
            seconds=1,
        )
    for name in bench.options.parts or PARTS:
        print(f"\n{name}: {' '.join(PARTS[name].__doc__.split())}")
        PARTS[name](bench)


if __name__ == "__main__":
    main()
