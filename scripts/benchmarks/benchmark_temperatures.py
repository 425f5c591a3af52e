"""Measure what the default temperatures and the sharing between chains are worth, in budget.

    python scripts/benchmarks/benchmark_temperatures.py PART ... --data DIR [--only NAME ...]

share     The share of its steps with which the best hand-set Geometric matches the default.
sharing   How many times more steps independent chains need to match resampled ones.

Both compare mean results at equal steps, as many as take --seconds on one thread. A difference is
turned into a factor on the budget by how much a quarter of the steps loses, and is cut off at a
factor of eight. A hand-set schedule is tuned on other seeds than those that it is scored on.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from energies import problems

import torchopt as to

TUNING_SEEDS = range(100, 104)
MOST_DOUBLINGS = 3
FEWEST_STEPS = 2000


def energies(problem, seeds, **options):
    """Return each seed's result as an energy, which is infinite if it is infeasible."""
    results = [to.anneal(problem, seed=seed, device="cpu", **options) for seed in seeds]
    return np.array([problem.sign * r.value if r.feasible else np.inf for r in results])


def score(values):
    """Return the mean without the worst quarter, so that one stray run does not decide."""
    return np.sort(values)[: len(values) - len(values) // 4].mean()


def worth(ours, reference, quarter):
    """Return the factor on the reference's steps that would give our results."""
    if score(ours) == score(reference):
        return 1.0
    if np.inf in (score(ours), score(reference)):
        return 2.0 ** (MOST_DOUBLINGS * np.sign(score(reference) - score(ours)))
    finite = reference[np.isfinite(reference)]
    loss = score(quarter) - score(reference) if score(quarter) < np.inf else 0.0
    loss = max(loss, finite.std(), np.concatenate([finite, ours[np.isfinite(ours)]]).std() / 2)
    doublings = 2 * (score(reference) - score(ours)) / loss
    return 2.0 ** np.clip(doublings, -MOST_DOUBLINGS, MOST_DOUBLINGS)


def best_geometric(problem, first, steps):
    """Double or halve either end of the schedule `first` for as long as that helps."""

    @cache
    def tried(start, end):
        options = {"steps": steps, "chains": 1, "schedule": to.schedules.Geometric(start, end)}
        return score(energies(problem, TUNING_SEEDS, **options)) if start >= end else np.inf

    best, earlier = (first.start, first.end), None
    while best != earlier:
        earlier = best
        best = min(
            [best, *((best[0] * f, best[1]) for f in (0.25, 0.5, 2))], key=lambda p: tried(*p)
        )
        best = min(
            [best, *((best[0], best[1] * f) for f in (0.25, 0.5, 2))], key=lambda p: tried(*p)
        )
    return to.schedules.Geometric(*best)


def share(problem, steps, seeds):
    run = partial(energies, problem, seeds, chains=1)
    followed = to.anneal(problem, steps=steps, chains=1, seed=100, device="cpu").schedule
    best = best_geometric(problem, followed, steps)
    ours, reference = run(steps=steps), run(steps=steps, schedule=best)
    note = f"{score(ours):.7g} against {score(reference):.7g} by {best.start:.3g} to {best.end:.3g}"
    return worth(ours, reference, run(steps=steps // 4, schedule=best)), note


def sharing(problem, steps, seeds):
    run = partial(energies, problem, seeds, chains=16)
    ours, apart = run(steps=steps // 16), run(steps=steps // 16, strategy="independent")
    quarter = run(steps=steps // 64, strategy="independent")
    return worth(ours, apart, quarter), f"{score(ours):.7g} against {score(apart):.7g}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=["share", "sharing"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(problems.GROUPS))
    parser.add_argument("--seconds", type=float, default=0.15)
    parser.add_argument("--seeds", type=int, default=12)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for part in map({"share": share, "sharing": sharing}.get, options.parts):
        for group in options.only:
            factors = []
            for name in problems.GROUPS.get(group, [group]):
                problem = problems.load(name, options.data)
                to.anneal(problem, steps=1, chains=1, device="cpu")
                steps = to.anneal(problem, seconds=options.seconds, chains=1, device="cpu").steps
                if steps < FEWEST_STEPS:
                    print(f"{name} makes only {steps} steps, too few to compare")
                    continue
                factor, note = part(problem, steps, range(options.seeds))
                print(
                    f"{part.__name__:8}{name:14}{factor:6.0%}  {steps:.1e} steps, {note}",
                    flush=True,
                )
                factors.append(factor)
            if len(factors) > 1:
                print(f"{group}: {np.exp(np.log(factors).mean()):.0%}, least {min(factors):.0%}")


if __name__ == "__main__":
    main()
