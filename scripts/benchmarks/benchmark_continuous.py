"""Continuous problems beside SciPy's dual_annealing and CMA-ES with restarts, in equal time.

    python scripts/benchmarks/benchmark_continuous.py [speed] [quality] [--device cuda] [--compile]

Each solver gets the function in the form that suits it: one NumPy point at a time for SciPy, a
NumPy batch for cma, a tensor batch for torchopt. A peer that finishes early starts again.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from statistics import median
from typing import Any

import cma
import numpy as np
import torch
from scipy.optimize import dual_annealing
from scipy.stats import special_ortho_group

import torchopt as to


def rastrigin(x: Any, xp: Any, scales: Any) -> Any:
    return (x * x - 10 * xp.cos(2 * math.pi * x)).sum(-1) + 10 * x.shape[-1]


def ackley(x: Any, xp: Any, scales: Any) -> Any:
    bowl, ripple = xp.sqrt((x * x).mean(-1)), xp.cos(2 * math.pi * x).mean(-1)
    return 20 + math.e - 20 * xp.exp(-0.2 * bowl) - xp.exp(ripple)


def griewank(x: Any, xp: Any, scales: Any) -> Any:
    return 1 + (x * x).sum(-1) / 4000 - xp.cos(x * scales).prod(-1)


HALF_WIDTHS = {rastrigin: 5.12, ackley: 32.768, griewank: 600.0}


@dataclass
class Task:
    """A formula whose minimum is 0. With `turned`, it is rotated, and shifted within the box."""

    formula: Callable[[Any, Any, Any], Any]
    dimensions: int
    turned: bool
    seed: int = 0

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(-HALF_WIDTHS[self.formula], HALF_WIDTHS[self.formula])] * self.dimensions

    def function(self, xp: Any, device: str = "cpu", dtype: Any = None) -> Callable[[Any], Any]:
        random, d, formula = np.random.default_rng(self.seed), self.dimensions, self.formula
        arrays = (
            random.uniform(-0.8, 0.8, d) * HALF_WIDTHS[formula],
            special_ortho_group.rvs(d, random_state=random),
            np.arange(1, d + 1) ** -0.5,
        )
        shift, rotation, scales = (
            xp.asarray(array, dtype=dtype, device=device) for array in arrays
        )
        if self.turned:
            return lambda x: formula((x - shift) @ rotation, xp, scales)
        return lambda x: formula(x, xp, scales)

    def __str__(self) -> str:
        name = f"{self.formula.__name__.title()}-{self.dimensions}"
        return f"{name}, rotated and shifted" if self.turned else name


@dataclass
class Outcome:
    error: float = math.inf
    evaluations: int = 0


def run_torchopt(task: Task, seconds: float, dtype: Any = torch.float64, **options: Any) -> Outcome:
    problem = to.Continuous(
        task.function(torch, options["device"], dtype), task.bounds, dtype=dtype
    )
    result = to.anneal(problem, seconds=seconds, seed=task.seed, **options)
    steps, history = result.steps, result.history
    if result.details["compiled"]:  # at the pace after the first launch, which compiles
        steps = seconds * np.ptp(history.steps[1:]) / np.ptp(history.seconds[1:])
    return Outcome(result.value, int(steps * result.chains))


def run_scipy(task: Task, seconds: float) -> Outcome:
    f, outcome, deadline = task.function(np), Outcome(), time.perf_counter() + seconds

    def timed(x: np.ndarray) -> float:
        if time.perf_counter() > deadline:
            raise TimeoutError
        value = f(x)
        outcome.evaluations += 1
        if value < outcome.error:
            outcome.error = value
        return value

    random = np.random.default_rng([task.seed, 1])
    with suppress(TimeoutError):
        while True:
            dual_annealing(timed, task.bounds, rng=random)
    return outcome


def run_cma(task: Task, seconds: float) -> Outcome:
    """IPOP: each restart doubles the population."""
    f, outcome, deadline = task.function(np), Outcome(), time.perf_counter() + seconds
    (low, high), d = task.bounds[0], task.dimensions
    random = np.random.default_rng([task.seed, 2])
    for restart in count():
        options = {
            "bounds": [low, high],
            "popsize": (4 + int(3 * math.log(d))) << restart,
            "seed": int(random.integers(1, 2**31)),
            "verbose": -9,
        }
        search = cma.CMAEvolutionStrategy(random.uniform(low, high, d), (high - low) / 4, options)
        while not search.stop():
            if time.perf_counter() > deadline:
                return outcome
            points = search.ask()
            values = f(np.array(points))
            search.tell(points, values.tolist())
            outcome.error = min(outcome.error, values.min())
            outcome.evaluations += len(points)
    raise AssertionError


def speed(seconds: float, compile: bool, **options: Any) -> None:
    task = Task(rastrigin, 30, turned=False)
    outcomes = {
        "dual_annealing": run_scipy(task, seconds),
        "cma": run_cma(task, seconds),
        "torchopt": run_torchopt(task, seconds, **options),
        "torchopt, float32": run_torchopt(task, seconds, torch.float32, **options),
    }
    if compile:
        outcomes["torchopt, compiled"] = run_torchopt(task, seconds, compile=True, **options)
    print(f"\n| {task}, {seconds:g} s | Evaluations a second | Times dual_annealing |")
    print("|---|---|---|")
    for name, outcome in outcomes.items():
        ratio = outcome.evaluations / outcomes["dual_annealing"].evaluations
        print(f"| {name} | {outcome.evaluations / seconds:.2e} | {ratio:.1f} |")


def quality(seconds: float, seeds: int, **options: Any) -> None:
    print(
        f"\n| Median (worst) of {seeds} errors, {seconds:g} s | torchopt | dual_annealing | cma |"
    )
    print("|---|---|---|---|")
    turned = [(formula, d, True) for formula in HALF_WIDTHS for d in (10, 30)]
    for kind in [(rastrigin, 30, False), *turned]:
        tasks, cells = [Task(*kind, seed) for seed in range(seeds)], []
        for solve in (partial(run_torchopt, **options), run_scipy, run_cma):
            errors = [max(solve(task, seconds).error, 0.0) for task in tasks]
            cells.append(f"{median(errors):.2g} ({max(errors):.2g})")
        print(f"| {tasks[0]} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="speed, quality, or by default both")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="also time compile=True")
    parser.add_argument("--seconds", type=float, help="by default 5 for speed and 1.3 for quality")
    parser.add_argument("--chains", type=int, help="by default, torchopt chooses")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - {"speed", "quality"}:
        parser.error(f"unknown part {unknown.pop()!r}")
    ours = {"device": options.device, "chains": options.chains}
    run_torchopt(Task(rastrigin, 30, turned=True), 0.3, **ours)  # load libraries
    if "speed" in (options.parts or ["speed"]):
        speed(options.seconds or 5.0, options.compile, **ours)
    if "quality" in (options.parts or ["quality"]):
        quality(options.seconds or 1.3, options.seeds, **ours)


if __name__ == "__main__":
    main()
