"""The parts of benchmark_bayes.py that measure time."""

import re
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import torch
from bayes_contenders import decode, default_model, distributions, optuna_study, unit_cube
from bayes_problems import POOLS, STANDARD
from botorch.acquisition import ExpectedImprovement, qMultiStepLookahead
from botorch.optim import optimize_acqf

import torchopt as to

CASES = {"branin-2": 20, "hartmann-6": 50}  # observations
FANTASIES = 64


def clock(work, device="cpu"):
    started = time.perf_counter()
    result = work()
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def observations(problem, count, seed):
    """Return Sobol points in the unit cube and by name, and their regrets."""
    sobol = torch.quasirandom.SobolEngine(len(problem.space), True, seed)
    units = sobol.draw(count, dtype=torch.float64)
    points = [decode(problem, unit) for unit in units]
    return units, points, [problem.regret(point) for point in points]


def fitted_model(name, seed, device):
    x, _, losses = observations(STANDARD[name](seed), CASES[name], seed)
    x, y = x.to(device), -torch.tensor(losses, dtype=torch.float64, device=device)
    return default_model(x, y[:, None]), unit_cube(x)


def choose_with_torchopt(model, cube):
    return to.bayes.TwoStepExpectedImprovement(model, cube, num_fantasies=FANTASIES).optimize()[0]


def choose_with_botorch(model, cube):
    def incumbent(model, X):
        """BoTorch's `make_best_f` reads standardised targets, in a shape that EI refuses."""
        targets = model.outcome_transform.untransform(model.train_targets[..., None])[0]
        return {"best_f": targets.amax(-2)}

    lookahead = qMultiStepLookahead(
        model,
        batch_sizes=[1],
        num_fantasies=[FANTASIES],
        valfunc_cls=[ExpectedImprovement] * 2,
        valfunc_argfacs=[incumbent] * 2,
    )
    size = lookahead.get_augmented_q_batch_size(1)
    return optimize_acqf(lookahead, cube, size, num_restarts=10, raw_samples=256)[0]


def working_memory(name, device):
    """Return the megabytes that one choice adds to the peak of a fresh process, or of the GPU."""
    model, cube = fitted_model(name, 0, device)

    def peak():
        if device != "cpu":
            return torch.cuda.max_memory_allocated() / 1e6
        # On Linux. getrusage would report the peak of the parent process.
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    before = peak()
    choose_with_torchopt(model, cube)
    return peak() - before


def choose(options):
    """Choosing a point from a fitted model. Target: 100 times faster (300 on an H100), as good."""
    rows = {}
    for name in filter(lambda name: name in (options.problems or CASES), CASES):
        for seed in range(options.first_seed, options.first_seed + min(options.seeds, 3)):
            model, cube = fitted_model(name, seed, options.device)
            torch.manual_seed(seed)
            slow, theirs = clock(partial(choose_with_botorch, model, cube), options.device)
            ours = choose_with_torchopt(model, cube)
            again = partial(choose_with_torchopt, model, cube)
            fast = statistics.median(clock(again, options.device)[0] for _ in range(7))
            dense = to.bayes.TwoStepExpectedImprovement(model, cube, num_fantasies=1024, seed=1)
            values = dense(torch.stack([ours, theirs])).tolist()
            rows[name, seed] = [fast, slow, slow / fast, values[0] / values[1]]
    return pd.DataFrame(rows, ["torchopt, s", "BoTorch, s", "speed-up", "value ratio"]).T


def acqf(options):
    """Two-step EI under optimize_acqf, 10 restarts of 512. Target: 2 s, with no warning."""
    rows = {}
    choose_with_torchopt(*fitted_model("branin-2", 0, options.device))  # loads the kernels
    for seed in range(options.first_seed, options.first_seed + min(options.seeds, 8)):
        model, cube = fitted_model("hartmann-6", seed, options.device)
        acquisition = to.bayes.TwoStepExpectedImprovement(model, cube)
        torch.manual_seed(seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            work = partial(optimize_acqf, acquisition, cube, 1, 10, 512)
            seconds, (_, value) = clock(work, options.device)
        rows[seed] = [seconds, len(caught), float(value / acquisition.optimize()[1])]
    return pd.DataFrame(rows, ["seconds", "warnings", "value / optimize()'s"]).T


def memory(options):
    """Working memory of one choice, in MB. Target: under 500."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return pd.Series(
            {n: pool.submit(working_memory, n, options.device).result() for n in CASES}
        )


def ask_torchopt(problem, points, losses, device):
    optimizer = to.BayesOptimizer(problem.space, budget=len(points) + 30, seed=0, device=device)
    for point, loss in zip(points, losses, strict=True):
        optimizer.tell(point, loss)
    while True:
        seconds, point = clock(optimizer.ask, device)
        optimizer.tell(point, problem.regret(point))
        yield seconds


def ask_optuna(problem, points, losses, device):
    study, space = optuna_study(problem, 0), distributions(problem.space)
    for point, loss in zip(points, losses, strict=True):
        study.add_trial(optuna.create_trial(params=point, distributions=space, value=loss))
    while True:
        seconds, trial = clock(partial(study.ask, space))
        study.tell(trial, problem.regret(trial.params))
        yield seconds


def ask(options):
    """Seconds for a whole ask, fit included: the first, and the next five. Target: Optuna's."""
    rows = []
    for name, count in CASES.items():
        for seed in range(min(options.seeds, 5)):
            problem = STANDARD[name](seed)
            _, points, losses = observations(problem, count, seed)
            for method, asks in {"torchopt": ask_torchopt, "Optuna": ask_optuna}.items():
                time.sleep(0.3)  # until the other's idle threads stop spinning
                first, *later = islice(asks(problem, points, losses, options.device), 6)
                rows.append([name, method, first, statistics.median(later)])
    table = pd.DataFrame(rows, columns=["problem", "method", "first", "later"])
    return table.groupby(["problem", "method"]).median().unstack()


def large(options):
    """Seconds on large inputs. Targets: 5 for the first row, and 10 for suggest with start-up."""
    seconds = {}
    for count, dimensions in [(30, 2), (1000, 10), (200, 100), (1000, 100)]:
        x = np.random.default_rng(0).random((count, dimensions))
        table = pd.DataFrame(x).add_prefix("x")
        optimizer = to.BayesOptimizer(
            dict.fromkeys(table, (0, 1)), budget=count + 30, seed=0, device=options.device
        )
        optimizer.tell_table(table.assign(value=np.sin(5 * x).sum(1) + x[:, 0] * x[:, 1]))
        taken = clock(optimizer.ask, options.device)[0]
        if count > 30:  # the first loads the kernels
            seconds[f"ask, {count} observations of {dimensions} parameters"] = taken
    file = options.data / "experiments" / POOLS["barrel"][0]
    command = [sys.executable, "-m", "torchopt", "suggest", file, "--maximize", "toughness"]
    command += ["--parameters", "n,theta,r,t"]
    for count in ("1", "4"):
        arguments = [*command, "-n", count, "--device", options.device]
        run = partial(subprocess.run, arguments, check=True, capture_output=True)
        seconds[f"suggest -n {count}, 1,800 rows"] = clock(run)[0]
    return pd.Series(seconds)
