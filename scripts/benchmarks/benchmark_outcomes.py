"""Tuning, several objectives and limits on outcomes, beside Optuna and BoTorch.

    python scripts/benchmarks/benchmark_outcomes.py tuning pareto limits --results OUT

With --results, each finished run is kept and not repeated.
"""

import argparse
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import torch
from bayes_contenders import default_model, unit_cube
from benchmark_bayes import remembered
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.optim import optimize_acqf
from botorch.test_functions import multi_objective, synthetic
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning
from scipy.optimize import minimize
from tuning_tasks import TASKS

from torchopt import BayesOptimizer
from torchopt.optuna import LookaheadSampler

TRIALS = 35
PARETO = {
    "branin-currin": multi_objective.BraninCurrin(),
    "zdt1-4": multi_objective.ZDT1(4),
    "dtlz2-4": multi_objective.DTLZ2(4),
    "vehicle-safety": multi_objective.VehicleSafety(),
}
LIMITS = {
    "gramacy": synthetic.ConstrainedGramacy(),
    "hartmann-6": synthetic.ConstrainedHartmann(6),
    "welded-beam": synthetic.WeldedBeamSO(),
    "spring": synthetic.TensionCompressionString(),
}


SAMPLERS = {
    "torchopt": lambda seed: LookaheadSampler(seed, TRIALS),
    "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed),
    "gp": lambda seed: optuna.samplers.GPSampler(seed=seed),
    "random": optuna.samplers.RandomSampler,
}


def tune(task, method, seed):
    """Return each trial's loss, and how many trials repeated an earlier one."""
    study = optuna.create_study(sampler=SAMPLERS[method](seed))
    study.optimize(task, TRIALS)
    distinct = {tuple(sorted(trial.params.items())) for trial in study.trials}
    return [trial.value for trial in study.trials], TRIALS - len(distinct)


def outcomes(problem, unit):
    """Return the objectives, to be minimised, then any violations, to be at most 0."""
    low, high = problem.bounds
    x = (low + (high - low) * torch.as_tensor(unit, dtype=torch.float64)).clamp(low, high)[None]
    slacks = problem.evaluate_slack_true(x)[0].tolist() if problem in LIMITS.values() else []
    return problem.evaluate_true(x).flatten().tolist() + [-slack for slack in slacks]


@cache
def minimum(problem):
    """Refine the published minimum, which has too few digits for the regrets reached here."""
    slacks = {"type": "ineq", "fun": lambda unit: -np.array(outcomes(problem, unit)[1:])}
    search = partial(minimize, bounds=[(0, 1)] * problem.dim, constraints=slacks, tol=1e-12)
    starts = np.random.default_rng(0).random((8, problem.dim))
    ends = [search(lambda unit: outcomes(problem, unit)[0], start) for start in starts]
    return min([problem.optimal_value] + [end.fun for end in ends if end.success])


def solve(problem, method, seed):
    """Return the outcomes of each trial."""
    if method == "botorch":
        return solve_with_botorch(problem, seed)
    if method == "torchopt-told":
        return solve_with_thresholds(problem, seed)
    count, rows = getattr(problem, "num_objectives", 1), []

    def objective(trial):
        unit = [trial.suggest_float(f"x{i}", 0, 1) for i in range(problem.dim)]
        rows.append(outcomes(problem, unit))
        for i, violation in enumerate(rows[-1][count:]):
            trial.set_constraint(f"limit {i}", violation)
        return rows[-1][:count]

    study = optuna.create_study(directions=["minimize"] * count, sampler=SAMPLERS[method](seed))
    study.optimize(objective, TRIALS)
    return rows


def solve_with_thresholds(problem, seed):
    """Like BoTorch, the optimiser is told the reference point: as limits on the objectives."""
    require = {f"y{i}": (None, most) for i, most in enumerate(problem.ref_point.tolist())}
    space, rows = {f"x{i}": (0.0, 1.0) for i in range(problem.dim)}, []

    def objective(**point):
        rows.append(outcomes(problem, list(point.values())))
        return dict(zip(require, rows[-1], strict=True))

    goal = {"direction": dict.fromkeys(require, "minimize"), "require": require}
    BayesOptimizer(space, **goal, budget=TRIALS, seed=seed).run(objective, progress=False)
    return rows


def solve_with_botorch(problem, seed):
    """Run qLogNEHVI, which is told the reference point, or qLogNEI with constraints."""
    torch.manual_seed(seed)
    x = torch.quasirandom.SobolEngine(problem.dim, True, seed).draw(10, dtype=torch.float64)
    cube = unit_cube(x)
    rows = [outcomes(problem, unit) for unit in x]
    while len(rows) < TRIALS:
        model = default_model(x, -x.new_tensor(rows))
        if problem in PARETO.values():
            criterion = qLogNoisyExpectedHypervolumeImprovement(
                model, -problem.ref_point, x, prune_baseline=True
            )
        else:
            first = GenericMCObjective(lambda y, X=None: y[..., 0])
            limits = [lambda y, i=i: -y[..., i] for i in range(1, len(rows[0]))]
            criterion = qLogNoisyExpectedImprovement(model, x, objective=first, constraints=limits)
        new, _ = optimize_acqf(criterion, cube, 1, 10, 512, options={"maxiter": 200})
        x = torch.cat([x, new])
        rows.append(outcomes(problem, new[0]))
    return rows


def collect(run, problems, methods, options):
    """Return a list of results over the seeds, by problem and then by method."""
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    return {
        name: {
            method: [
                remembered(
                    partial(run, problem, method, s), options.results, f"{method}/{name}-{s}"
                )
                for s in seeds
            ]
            for method in methods
            if method in (options.methods or methods)
        }
        for name, problem in problems.items()
        if name in (options.problems or problems)
    }


def tuning(options):
    """Mean regret, from the best loss seen (0) to the median random trial (1). Target: half."""
    table, repeats = {}, {}
    for name, runs in collect(tune, TASKS, SAMPLERS, options).items():
        bests = {method: np.array([min(losses) for losses, _ in runs[method]]) for method in runs}
        least = min(map(min, bests.values()))
        typical = np.median([losses for losses, _ in runs["random"]])
        table[name] = {m: (best.mean() - least) / (typical - least) for m, best in bests.items()}
        repeats[name] = {method: sum(count for _, count in runs[method]) for method in runs}
    table = pd.DataFrame(table).T
    table.loc["mean"], table.loc["repeated trials"] = table.mean(), pd.DataFrame(repeats).T.sum()
    return table


def compare(problems, measure, options, *more):
    results = collect(solve, problems, ["torchopt", "tpe", "gp", "botorch", *more], options)
    table = pd.DataFrame(
        {
            name: {
                m: np.median([measure(problems[name], np.array(r)) for r in runs[m]]) for m in runs
            }
            for name, runs in results.items()
        }
    ).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table


def pareto(options):
    """Median gap to the greatest hypervolume. Target: half of Optuna's, and at most BoTorch's."""

    def gap(problem, rows):
        found = DominatedPartitioning(-problem.ref_point, -torch.tensor(rows))
        return problem.max_hv - float(found.compute_hypervolume())

    return compare(PARETO, gap, options, "torchopt-told")


def limits(options):
    """Median regret of the best feasible trial. Target: half of Optuna's, at most BoTorch's."""

    def regret(problem, rows):
        return rows[(rows[:, 1:] <= 0).all(1), 0].min(initial=np.inf) - minimum(problem)

    return compare(LIMITS, regret, options)


def main():
    parts = {part.__name__: part for part in (tuning, pareto, limits)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--problems", nargs="+", choices=[*TASKS, *PARETO, *LIMITS])
    parser.add_argument("--methods", nargs="+", choices=[*SAMPLERS, "botorch", "torchopt-told"])
    parser.add_argument("--results", type=Path, help="a folder that keeps finished runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers and the models warn at most steps
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in options.parts:
        table = parts[name](options).to_string(float_format="{:.4g}".format)
        print(f"{parts[name].__doc__}\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
