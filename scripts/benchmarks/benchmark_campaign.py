"""What a campaign waits for, and how well the search copes with constraints.

    python scripts/benchmarks/benchmark_campaign.py times --runs 100 1000
    python scripts/benchmarks/benchmark_campaign.py constraints --seeds 8

Targets: ten times the runs take at most ten times as long, and under each constraint the median
regret is a tenth of that of uniform points, or less.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import optuna
import pandas as pd

from torchopt import BayesOptimizer
from torchopt.bayes import Mixture

NAMES = list("abcdef")
CUBE = dict.fromkeys(NAMES, (0, 1))
EVALUATIONS = 30


def ball(a, b, c, d, e, f):
    """Allow the points within 0.9 of the origin."""
    return a * a + b * b + c * c + d * d + e * e + f * f - 0.81


def make_runs(count, seed=0):
    """Return a table of noisy runs of a smooth function."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((count, 6)).round(3), columns=NAMES)
    signal = np.sin(3 * table).sum(axis=1) - table["a"] * table["b"]
    return table.assign(value=(signal + rng.normal(0, 0.05, count)).round(3))


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def time_storage(runs):
    """Time our file beside Optuna's journal file, on the same trials."""
    count = len(runs)
    ours = BayesOptimizer(CUBE, storage=f"{count}.jsonl")
    yield "tell_table, stored", seconds(partial(ours.tell_table, f"{count}.csv"))
    yield "reopen", seconds(lambda: BayesOptimizer(storage=f"{count}.jsonl").history)

    def journal():
        backend = optuna.storages.journal.JournalFileBackend(f"{count}.log")
        return optuna.storages.JournalStorage(backend)

    laws = dict.fromkeys(NAMES, optuna.distributions.FloatDistribution(0, 1))
    trials = [
        optuna.create_trial(value=row.pop("value"), params=row, distributions=laws)
        for row in runs.to_dict("records")
    ]
    study = optuna.create_study(study_name="runs", storage=journal())
    yield "Optuna's journal: add_trials", seconds(partial(study.add_trials, trials))
    load = partial(optuna.load_study, study_name="runs")
    yield "Optuna's journal: reopen", seconds(lambda: load(storage=journal()).trials_dataframe())


def time_asks(runs):
    """Time a batch of four after the runs have been told, set-up included."""
    pool = make_runs(10 * len(runs), seed=1)[NAMES]
    cases = {
        "ask(4)": ({}, {}),
        "ask(4), fixed and shared": ({}, {"fixed": {"a": 0.4}, "shared": ["b"]}),
        "ask(4), a mixture": ({"constraints": [Mixture(NAMES)]}, {}),
        "ask(4), at most 3 of 6": ({"constraints": [Mixture(NAMES, at_most=3)]}, {}),
        "ask(4), a constraint function": ({"constraints": [ball]}, {}),
        "ask(4), 10 candidates for each run": ({"candidates": pool}, {}),
    }

    def ask(options, batch):
        optimizer = BayesOptimizer(CUBE, seed=0, max_observations=400, device="cpu", **options)
        optimizer.tell_table(runs)
        optimizer.ask(4, **batch)

    for name, case in cases.items():
        yield name, seconds(partial(ask, *case))


def time_commands(runs):
    """Time whole commands by the clock, start-up included."""
    command = [
        sys.executable,
        "-m",
        "torchopt",
        "suggest",
        f"{len(runs)}.csv",
        "--maximize",
        "value",
    ]
    for name, options in {
        "suggest, listing the columns": [],
        "suggest -n 4": ["--parameters", ",".join(NAMES), "-n", "4"],
    }.items():
        start = time.perf_counter()
        done = subprocess.run([*command, *options], capture_output=True, check=False)
        assert done.returncode == (0 if options else 2), done.stderr
        yield name, time.perf_counter() - start


def print_times(counts):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    BayesOptimizer(CUBE, budget=12, seed=0).run(ball)  # loads everything
    columns = {}
    for count in counts:
        (runs := make_runs(count)).to_csv(f"{count}.csv", index=False)
        columns[f"{count} runs"] = dict(
            [*time_storage(runs), *time_asks(runs), *time_commands(runs)]
        )
    print(pd.DataFrame(columns).round(3))


def constrained_problems(rng):
    """Yield a name, a constraint, and a function whose least value under it is 0."""

    def distance(best, **point):
        return math.dist(point.values(), best) ** 2

    def gain(direction, **point):
        return 0.9 - float(direction @ list(point.values()))

    sparse = rng.permutation([*rng.dirichlet([2] * 3), 0, 0, 0])
    direction = rng.uniform(0.2, 1, 6)
    yield "a mixture, best inside", Mixture(NAMES), partial(distance, rng.dirichlet([2] * 6))
    yield "a mixture, best on a face", Mixture(NAMES), partial(distance, sparse)
    yield "at most 3 of 6", Mixture(NAMES, at_most=3), partial(distance, sparse)
    yield "a function, best on its edge", ball, partial(gain, direction / math.hypot(*direction))


def print_regrets(seeds):
    rows = []
    for seed in range(seeds):
        for name, constraint, function in constrained_problems(np.random.default_rng(seed)):
            for method, initial in {"torchopt": None, "uniform points": EVALUATIONS}.items():
                optimizer = BayesOptimizer(
                    CUBE, constraints=[constraint], budget=EVALUATIONS, initial=initial, seed=seed
                )
                rows.append((name, method, optimizer.run(function, progress=False).value))
    table = pd.DataFrame(rows, columns=["constraint", "method", "regret"])
    print(
        table.pivot_table("regret", "constraint", "method", "median").to_string(float_format="%.2g")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["times", "constraints"])
    parser.add_argument("--runs", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.part == "times":
            print_times(options.runs)
        else:
            print_regrets(options.seeds)
