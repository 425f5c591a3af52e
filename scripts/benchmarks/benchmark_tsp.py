"""Tours beside LKH-3, GA-EAX and simanneal, on TSPLIB and on generated cities, shuffled.

    python scripts/benchmarks/benchmark_tsp.py --data DIR --lkh BINARY [PART ...] [--device cuda]

torchopt runs with its defaults. Both solvers' times include their set-up, and both stop on reaching
a known optimum, which changes no gap. Set OMP_NUM_THREADS=1 to compare: LKH has one thread.
"""

import argparse
import csv
import math
import random
import resource
import time
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest import mock

import numpy as np
import torch
from tsp_peers import ga_eax_lengths, lkh_lengths

import torchopt as to
from torchopt.annealing.budget import Budget
from torchopt.annealing.search import Request
from torchopt.formats.cities import Cities, read_cities
from torchopt.problems.tsp.eax import planning

LINHP318_FIXED_EDGE = 3869  # its published optimum leaves this out
SIDE = 1e6
H100_MATING_SECONDS, H100_TOURS = 6.6e-4, 1056  # 1.15 million cycles; 8 warps a multiprocessor
POPULATION_SHARE = 0.85  # of a budget; the rest goes on set-up, a small first try and the merge
PEERS = {"lkh": lkh_lengths, "ga_eax": ga_eax_lengths}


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

    def cities(self, name: str) -> Cities:
        return cached_cities(self.paths[name]) if name in self.paths else generated(name)

    def shuffled(self, name: str, seed: int) -> to.TSP:
        file = self.cities(name)
        size = len(file.points if file.distances is None else file.distances)
        order = np.random.default_rng(seed).permutation(size)
        return to.TSP(
            points=None if file.points is None else file.points[order],
            distances=None if file.distances is None else file.distances[np.ix_(order, order)],
            metric=file.metric,
            fixed_edges=None if file.fixed_edges is None else order.argsort()[file.fixed_edges],
        )

    def gap(self, name: str, length: float) -> float:
        return 100 * (length / self.optima[name] - 1)

    def ours(self, name: str, seed: int, seconds: float, **options: Any) -> tuple[float, float]:
        """Return the length that a default run reaches, and the time taken."""
        self.cities(name)
        started = time.perf_counter()
        problem = self.shuffled(name, seed)
        left = seconds - (time.perf_counter() - started)
        options |= {"seed": seed, "target": self.optima.get(name), "device": self.options.device}
        result = to.anneal(problem, seconds=left, progress=False, **options)
        return result.value, time.perf_counter() - started

    def peer(self, peer: str, name: str, seed: int, budgets: list[float]) -> list[int]:
        if (binary := getattr(self.options, peer)) is None:
            raise SystemExit(f"this part needs --{peer.replace('_', '-')} BINARY")
        return PEERS[peer](binary, self.shuffled(name, seed), seed, budgets, self.optima.get(name))


cached_cities = cache(read_cities)


@cache
def generated(name: str) -> Cities:
    """Generate "uniform-1000", "clusters-1000" or "grid-1000", in a square of side `SIDE`."""
    kind, size = name.split("-")[0], int(name.split("-")[1])
    rng = np.random.default_rng(size)
    points = rng.random((size, 2))
    if kind == "clusters":  # of about 100 cities, as in the DIMACS challenge
        points = (
            points[rng.integers(size // 100, size=size)] + rng.normal(size=(size, 2)) / size**0.5
        )
    elif kind == "grid":  # with a tenth of its holes undrilled
        width = math.ceil(math.sqrt(size / 0.9))
        points = np.column_stack(np.divmod(rng.permutation(width**2)[:size], width)) / 1000
    return Cities(name, (SIDE * points).round(), "euc_2d")


def beside(peer: str, bench: Bench, names: list[str], budgets: list[float]) -> None:
    """Print mean gaps in percent: to the optimum, or else to the shortest tour either found."""
    print("seconds    " + "".join(f"{seconds:>10g}: ours  {peer}" for seconds in budgets))
    rows = {}
    for name in names:
        ours = [[bench.ours(name, seed, limit)[0] for limit in budgets] for seed in bench.seeds]
        theirs = [bench.peer(peer, name, seed, budgets) for seed in bench.seeds]
        lengths = np.stack([ours, theirs], 2)
        rows[name] = 100 * (lengths.mean(0) / bench.optima.get(name, lengths.min()) - 1)
        print(f"{name:15}", *(f"{a:10.4f} {b:.4f}" for a, b in rows[name]), flush=True)
    print(f"{'mean':15}", *(f"{a:10.4f} {b:.4f}" for a, b in np.mean(list(rows.values()), 0)))


def quality(bench: Bench) -> None:
    """1,000 to 34,000 cities. Target: half of LKH's mean gap, and nowhere 0.02% behind it."""
    beside("lkh", bench, bench.names(1000, 34_000), bench.options.seconds or [3, 10, 30])


def genetic(bench: Bench) -> None:
    """The same beside GA-EAX, up to 8,000 cities: its set-up takes quadratic time."""
    beside("ga_eax", bench, bench.names(1000, 8000), bench.options.seconds or [3, 10, 30])


def unseen(bench: Bench) -> None:
    """The same on generated cities, to which nothing was tuned."""
    names = [f"{kind}-{size}" for kind in ("grid", "clusters") for size in (3000, 20_000)]
    beside("lkh", bench, bench.options.instances or names, bench.options.seconds or [3, 10, 30])


def uniform(bench: Bench) -> None:
    """100,000 random cities. Target: in 25 s, a tour as short as LKH's at 50 s."""
    for seed in bench.seeds:
        ours, _ = bench.ours("uniform-100000", seed, 25)
        theirs = bench.peer("lkh", "uniform-100000", seed, [25, 50])
        print(f"torchopt at 25 s {ours}  LKH at 25 s {theirs[0]:.0f}, at 50 s {theirs[1]:.0f}")


def million(bench: Bench) -> None:
    """Target on two threads: within 2% of 0.7124 sqrt(cities * area), in 60 s and 2 GB."""
    for seed in bench.seeds:
        length, seconds = bench.ours("uniform-1000000", seed, (bench.options.seconds or [60])[0])
        print(
            f"{100 * (length / (712.4 * SIDE) - 1):.3f}% in {seconds:.1f} s, peak {peak():.2f} GB"
        )


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def report(bench: Bench, names: list[str], seconds: float, **options: Any) -> None:
    solved = []
    for limit in bench.options.seconds or [seconds]:
        for name in names:
            lengths, times = zip(
                *(bench.ours(name, seed, limit, **options) for seed in bench.seeds), strict=True
            )
            gaps = [bench.gap(name, length) for length in lengths]
            solved += [gap == 0 for gap in gaps]
            print(
                f"{name:9} mean {mean(gaps):.4f}%  worst {max(gaps):.4f}%  "
                f"median {median(times):.2f} s  peak {peak():.2f} GB"
            )
    print(f"optimal in {sum(solved)} of {len(solved)} runs")


def small(bench: Bench) -> None:
    """Up to 500 cities. Target: the optimum within 1 s in 95% of runs."""
    report(bench, bench.names(1, 500), 1)


def large(bench: Bench) -> None:
    """Target on two threads: pla85900 within 0.3% in 60 s."""
    report(bench, bench.names(80_000, 100_000), 60)


def optimum(bench: Bench) -> None:
    """The time to pr2392's optimum. Target on an H100: a median of 1 s."""
    report(bench, bench.options.instances or ["pr2392"], 8)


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


def emulated(bench: Bench) -> None:
    """The populations that 16 cores would plan for 3 s, alone and with an H100, run with no clock.

    The card's speed is the simulator's prediction. Target: half of the cores' gap on usa13509.
    """
    cores, seconds = 16, (bench.options.seconds or [3])[0]
    for name in bench.options.instances or ["usa13509"]:
        problem = bench.shuffled(name, 0)
        turn = problem.search(Request(torch.device("cpu"), Budget())).crossover.seconds_per_chain
        n, turns = problem.size, POPULATION_SHARE * seconds / turn
        mating = planning.CARD_CROWDING * H100_MATING_SECONDS
        card = planning.Card(H100_TOURS, planning.CARD_MATINGS_A_NODE * n * mating / turn)
        plans = {"cores": planning.plan_for_cores(n, int(turns * cores))}
        if card.pays(turns):
            plans["H100"] = planning.plan_for_card(n, turns, cores, card)
        for (device, plan), seed in product(plans.items(), bench.seeds):
            sizes = {"steps": plan.anneal_steps, "chains": plan.chains}
            with mock.patch.object(planning, "plan_for_given", return_value=plan):
                result = to.anneal(problem, seed=seed, device="cpu", progress=False, **sizes)
            gap = bench.gap(name, result.value)
            print(f"{name} {device}: {plan.chains} tours at effort {plan.effort:.3f}, {gap:.4f}%")


def rate(bench: Bench) -> None:
    """Proposals a second on pr1002, cooling over the default range. Targets: 1.8 times one core's
    on two, and 3e10 on an H100."""
    problem, device = bench.shuffled("pr1002", 0), bench.options.device

    def measured() -> float:
        options: dict[str, Any] = {"strategy": "independent", "device": device, "progress": False}
        result = to.anneal(problem, seconds=(bench.options.seconds or [1])[0], **options)
        return result.chains * result.steps / result.seconds

    for count in sorted(
        {1 if device == "cpu" else torch.get_num_threads(), torch.get_num_threads()}
    ):
        torch.set_num_threads(count)
        print(f"{device}, {count} threads: {median(measured() for _ in bench.seeds):.3g}")


def simanneal(bench: Bench) -> None:
    """The same rate for simanneal, with a 2-opt difference. Target: 200 times it."""
    from simanneal import Annealer

    problem, steps = bench.shuffled("pr1002", 0), 300_000
    points, schedule = problem.points.tolist(), to.anneal(problem, steps=1, chains=1).schedule

    def leg(a: int, b: int) -> int:
        return int(math.dist(points[a], points[b]) + 0.5)

    class Tour(Annealer):
        copy_strategy, updates = "slice", 0
        Tmax, Tmin = schedule.start, schedule.end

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
    print(f"{steps / (time.perf_counter() - started):.3g}")


PARTS = {
    part.__name__: part
    for parts in [
        (rate, simanneal, optimum, independent, small, unbudgeted, asymmetric),
        (quality, genetic, unseen, emulated, uniform, large, million),
    ]
    for part in parts
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True, help="holds tsplib/ and atsp/")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, nargs="+")
    parser.add_argument("--instances", nargs="+")
    parser.add_argument("--lkh", type=Path, help="the binary of LKH-3")
    parser.add_argument("--ga-eax", type=Path, help="the binary of GA-EAX's normal version")
    bench = Bench(parser.parse_args())
    # Compile or load each kind of kernel before any timing.
    for name in ["br17", "pr1002", "pla33810"] if bench.options.device == "cpu" else ["pr1002"]:
        to.anneal(bench.shuffled(name, 0), steps=100, chains=4, device=bench.options.device)
    for name in bench.options.parts or PARTS:
        print(f"\n{name}: {' '.join(PARTS[name].__doc__.split())}")
        PARTS[name](bench)


if __name__ == "__main__":
    main()
