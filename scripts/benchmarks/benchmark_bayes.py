"""Bayesian optimisation beside Optuna and BoTorch.

    python scripts/benchmarks/benchmark_bayes.py choose acqf memory ask large --data DIR
    python scripts/benchmarks/benchmark_bayes.py regret realistic pools --data DIR --results OUT
    python scripts/benchmarks/benchmark_bayes.py campaigns noisy_limits penalties --results OUT
    python scripts/benchmarks/benchmark_bayes.py spread --data DIR

The first five parts measure cost. The others measure quality over seeds and take about an hour;
with --results, each finished run is kept and not repeated.
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from bayes_campaigns import CAMPAIGNS, IN_CAMPAIGNS, NOISY_LIMITS, batch_spreads
from bayes_contenders import ON_FUNCTIONS, ON_POOLS, top_rows
from bayes_problems import PENALISED, POOLS, REALISTIC, STANDARD, read_pool
from bayes_timing import acqf, ask, choose, large, memory


def collect(problems, contenders, options):
    """Return the result of each contender on each problem and seed."""
    rows = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name in filter(lambda name: name in (options.problems or problems), problems):
            for method in filter(lambda m: m in (options.methods or contenders), contenders):
                run = partial(contenders[method], problems[name](seed), seed, options.device)
                result = remembered(run, options.results, f"{method}/{name}-{seed}.json")
                rows.append({"problem": name, "method": method, "result": result})
    return pd.DataFrame(rows).groupby(["problem", "method"], sort=False)["result"]


def remembered(run, folder, name):
    """Call `run`, unless the folder already holds its result under that name."""
    if folder is None:
        return run()
    if not (path := folder / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run()))
    return json.loads(path.read_text())


def compare_regret(problems, contenders, options):
    table = collect(problems, contenders, options).median().unstack(sort=False)
    peers = table.filter(["optuna", "botorch"]).min(axis=1)
    for ours in table.filter(["lookahead", "two_step_ei", "ei"]):
        table[f"{ours} / best peer"] = table[ours] / peers
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table


def regret(options):
    """Median simple regret. Target: a ratio of 0.5 in geometric mean, and none above 2."""
    return compare_regret(STANDARD, ON_FUNCTIONS, options)


def realistic(options):
    """Median regret on noisy and mixed problems. Target: no worse than Optuna's."""
    contenders = {name: run for name, run in ON_FUNCTIONS.items() if name != "botorch"}
    return compare_regret(REALISTIC, contenders, options)


def pools(options):
    """Evaluations to reach the top 1%. Target: no more than BoTorch's, and half of random's."""
    data = {name: read_pool(options.data, name) for name in POOLS}
    problems = {name: lambda seed, pool=pool: pool for name, pool in data.items()}
    table = collect(problems, ON_POOLS, options).agg(["mean", "median"]).unstack(sort=False)
    exact = {name: (len(y) + 1) / (len(top_rows(y)) + 1) for name, (_, y) in data.items()}
    table["mean", "random"] = pd.Series(exact)
    return table


def penalties(options):
    """Median regret where part of the box gives a huge value, or outcomes span many decades."""
    contenders = {name: ON_FUNCTIONS[name] for name in ("lookahead", "optuna")}
    return compare_regret(PENALISED, contenders, options)


def run_campaigns(problems, options):
    """Return a table of the measures of every run, by problem and method."""
    groups = collect(problems, IN_CAMPAIGNS, options)
    return pd.concat({key: pd.DataFrame([*runs]) for key, runs in groups}).astype(float)


def campaigns(options):
    """Geometric mean regret. Targets: 0.7 of qLogNEI's in a fifth of its time, 0.85 of EI's."""
    runs = run_campaigns(CAMPAIGNS, options)
    logs = np.log(runs["regret"].clip(lower=1e-9)).unstack(1)
    table = np.exp(logs.groupby(level=0, sort=False).mean())
    means = runs.groupby(level=[0, 1]).mean().unstack()
    for other in logs.columns.drop("lookahead"):
        gaps = (logs["lookahead"] - logs[other]).groupby(level=0)
        table[f"/ {other}"] = np.exp(gaps.mean())
        table[f"error factor, {other}"] = np.exp(gaps.sem())
    if "qlognei" in logs:
        for measure in means.columns.levels[0].intersection(["seconds", "spread"]):
            table[f"{measure} / qlognei"] = means[measure, "lookahead"] / means[measure, "qlognei"]
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table


def noisy_limits(options):
    """Medians under a noisy limit. Targets: 85% feasible, and a search as good as qLogNEI's."""
    runs = run_campaigns(NOISY_LIMITS, options).groupby(level=[0, 1])
    return runs.median().assign(feasible=runs["feasible"].mean())


def spread(options):
    """Nearest-neighbour distance in a batch of eight, on real data. Target: half of qLogNEI's."""
    seeds = range(options.first_seed, options.first_seed + min(options.seeds, 3))
    rows = {
        (name, seed): batch_spreads(*read_pool(options.data, name), seed)
        for name in POOLS
        for seed in seeds
    }
    return pd.DataFrame(rows).T.groupby(level=0).mean()


COSTS = choose, acqf, memory, ask, large
QUALITIES = regret, realistic, pools, penalties, campaigns, noisy_limits, spread
PARTS = {part.__name__: part for part in (*COSTS, *QUALITIES)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    problems = STANDARD | REALISTIC | POOLS | PENALISED | CAMPAIGNS | NOISY_LIMITS
    parser.add_argument("--problems", nargs="+", choices=problems)
    parser.add_argument("--methods", nargs="+", choices=ON_FUNCTIONS | IN_CAMPAIGNS)
    parser.add_argument("--results", type=Path, help="a folder that keeps finished runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers warn at most steps
    for name in options.parts:
        table = PARTS[name](options).to_string(float_format="{:.4g}".format)
        print(f"{PARTS[name].__doc__}\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
