"""Run users' own energies at their default settings, beside the tools that they could use instead.

    python scripts/benchmarks/benchmark_energies.py PART ... --data DIR [--only NAME ...]

rate      Proposals a second, beside the tensor engine. Only this part takes --device.
ours      The result in --seconds and in half of it, on one thread.
by_hand   A tuned Numba annealer's result in --seconds, on one thread.
tune      The annealer's results with its temperatures and penalty halved and doubled.
cp_sat    CP-SAT's result in --seconds with --workers, and PyVRP's for routing.

--only takes the names of problems, and of the groups in energies/problems/__init__.py.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from energies import annealers, cp_sat, problems

import torchopt as to


def summary(values, problem):
    """Return the median and the values, with an infeasible run as the worst."""
    worst = problem.sign * np.inf
    values = [value if np.isfinite(value) else worst for value in values]
    return f"{np.median(values):.7g} ({', '.join(f'{value:.7g}' for value in values)})"


def rate(module, instance, problem, options):
    budget = {"steps": options.steps} if options.steps else {"seconds": options.seconds}
    budget |= {"chains": options.chains, "device": options.device, "seed": 0, "progress": False}
    rates = []
    for engine in "auto", "tensor":
        to.anneal(problem, engine=engine, **budget | {"steps": 1})
        result = to.anneal(problem, engine=engine, **budget)
        rates.append(result.steps * result.chains / result.seconds)
        yield f"{result.engine} {rates[-1]:.2g}/s, {result.chains} chains, {result.value:g}"
    yield f"{rates[0] / rates[1]:.0f} times"


def ours(module, instance, problem, options):
    torch.set_num_threads(1)
    started = time.perf_counter()
    anneal = partial(to.anneal, problem, device="cpu", progress=False)
    anneal(steps=1, chains=1)
    yield f"ready in {time.perf_counter() - started:.1f} s"
    for seconds in options.seconds, options.seconds / 2:
        results = [anneal(seconds=seconds, seed=seed) for seed in range(options.seeds)]
        values = [result.value if result.feasible else np.nan for result in results]
        pace = np.median([result.evaluations / result.seconds for result in results])
        yield f"{seconds:g} s: {summary(values, problem)} at {pace:.2g}/s"


def timed_runs(module, instance, settings, options):
    """Return the hand-written annealer's values and its proposals a second, for each seed."""
    anneal, *data = module.by_hand(*instance)
    hot, cold, penalty = map(float, settings)

    def run(steps, seed):
        annealers.seed(seed)
        started = time.perf_counter()
        value = anneal(int(steps), hot, (cold / hot) ** (1 / steps), penalty, *data)
        return value, steps / (time.perf_counter() - started)

    run(100, 0)
    pace = run(run(20_000, 0)[1] * options.seconds / 8, 0)[1]
    for seed in range(options.seeds):
        value, pace = run(pace * options.seconds, seed)
        yield value, pace


def by_hand(module, instance, problem, options):
    values, paces = zip(*timed_runs(module, instance, module.TUNED, options), strict=True)
    yield f"{summary(values, problem)} at {np.median(paces):.2g}/s"


def tune(module, instance, problem, options):
    changes = [np.ones(3)] + [
        factor ** np.eye(3)[k] for k in np.flatnonzero(module.TUNED) for factor in (0.5, 2.0)
    ]
    for settings in np.array(changes) * module.TUNED:
        values = [value for value, _ in timed_runs(module, instance, settings, options)]
        yield f"{settings.tolist()}: {summary(values, problem)}"


def beside_cp_sat(module, instance, problem, options):
    seeds, limits = range(options.seeds), (problem.maximize, options.seconds, options.workers)
    if hasattr(module, "cp_sat"):
        yield summary(
            [cp_sat.solve(module.cp_sat, instance, *limits, seed) for seed in seeds], problem
        )
    if hasattr(module, "pyvrp"):
        values = [module.pyvrp(instance, options.seconds, seed) for seed in seeds]
        yield f"PyVRP {summary(values, problem)}"


PARTS = {"rate": rate, "ours": ours, "by_hand": by_hand, "tune": tune, "cp_sat": beside_cp_sat}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = [*problems.GROUPS, *(name for group in problems.GROUPS.values() for name in group)]
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=list(problems.GROUPS), metavar="NAME"
    )
    parser.add_argument("--instance", help="another file's name, or another size to generate")
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--chains", type=int)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    for name in (name for each in options.only for name in problems.GROUPS.get(each, [each])):
        module = problems.module(name)
        instance = module.instance(options.data, *filter(None, [options.instance]))
        problem = module.model(*instance)
        for part in options.parts:
            lines = PARTS[part](module, instance, problem, options)
            print(f"{name}, {part}:", "; ".join(lines), flush=True)


if __name__ == "__main__":
    main()
