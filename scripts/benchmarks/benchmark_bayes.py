"""Bayesian optimisation beside Optuna and BoTorch.

    python scripts/benchmarks/benchmark_bayes.py choose memory ask large --data DIR
    python scripts/benchmarks/benchmark_bayes.py regret realistic pools --data DIR --results OUT

The first four parts measure cost. The others measure quality over seeds and take about an hour;
with --results, each finished run is kept and not repeated.
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from bayes_contenders import ON_FUNCTIONS, ON_POOLS, top_rows
from bayes_problems import POOLS, REALISTIC, STANDARD, read_pool
from bayes_timing import ask, choose, large, memory


def collect(problems, contenders, options):
    """A table with the result of each contender on each problem and seed."""
    rows = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name in filter(lambda name: name in (options.problems or problems), problems):
            for method in filter(lambda m: m in (options.methods or contenders), contenders):
                run = partial(contenders[method], problems[name](seed), seed, options.device)
                result = remembered(run, options.results, f"{method}/{name}-{seed}.json")
                rows.append({"problem": name, "method": method, "result": result})
    return pd.DataFrame(rows).groupby(["problem", "method"], sort=False)["result"]


def remembered(run, folder, name):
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


PARTS = {part.__name__: part for part in (choose, memory, ask, large, regret, realistic, pools)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--problems", nargs="+", choices=[*STANDARD, *REALISTIC, *POOLS])
    parser.add_argument("--methods", nargs="+", choices=ON_FUNCTIONS)
    parser.add_argument("--results", type=Path, help="a folder that keeps finished runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers warn at most steps
    for name in options.parts:
        table = PARTS[name](options).to_string(float_format="{:.4g}".format)
        print(f"{PARTS[name].__doc__}\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
