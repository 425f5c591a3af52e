"""The problems of benchmark_bayes.py. All are minimised."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from botorch import test_functions as functions
from scipy.optimize import minimize

from torchopt.bayes.space import Categorical, Integer, Real


@dataclass(frozen=True)
class Problem:
    """A function to minimise, and how it is evaluated.

    `regret(point)` is the value above the minimum, and `limit(point)` must be at most 0. An
    observation adds `noise` to each, and `batch` points are evaluated together.
    """

    space: dict
    regret: Callable[[dict], float]
    budget: int
    noise: float = 0.0
    batch: int = 1
    limit: Callable[[dict], float] | None = None


def shifted(function, budget, seed):
    """Return a standard function on its usual box, moved by 10 to 25% along each axis."""
    rng = np.random.default_rng([seed, function.dim])
    low, high = function.bounds.numpy()
    optimum, width = function.optimizers[0].numpy(), high - low
    move = rng.uniform(0.1, 0.25, function.dim) * rng.choice([-1, 1], function.dim)
    low = np.clip(low + move * width, optimum - 0.95 * width, optimum - 0.05 * width)
    space = {f"x{i}": Real(a, a + w) for i, (a, w) in enumerate(zip(low, width, strict=True))}
    least = minimum(function)
    return Problem(space, lambda p: evaluate(function, [p[name] for name in space]) - least, budget)


def evaluate(function, x):
    # The public method insists on the usual box.
    return float(function._evaluate_true(torch.tensor(x, dtype=torch.float64)))


@cache
def minimum(function):
    """Refine the published minimum, which has too few digits for the regrets reached here."""
    start, options = function.optimizers[0].numpy(), {"xatol": 1e-10, "fatol": 1e-15}
    return minimize(partial(evaluate, function), start, method="Nelder-Mead", options=options).fun


def noisy(name, noise, budget, seed):
    return replace(STANDARD[name](seed), noise=noise, budget=budget)


def branin_by_category(seed):
    """Return Branin, stretched and raised by a category, plus a bowl in a whole number."""
    base = STANDARD["branin-2"](seed)
    effects = {"a": (1.5, 4.0), "b": (1.0, 0.0), "c": (0.7, 9.0), "d": (2.0, 1.0)}

    def regret(point):
        stretch, rise = effects[point["kind"]]
        return stretch * base.regret(point) + rise + 0.5 * (point["count"] - 3) ** 2

    space = base.space | {"kind": Categorical(effects), "count": Integer(0, 10)}
    return Problem(space, regret, 40)


def stepped_hartmann(seed):
    """Return Hartmann-6 with three inputs on grids of 0.1 that pass through the minimiser."""
    base = STANDARD["hartmann-6"](seed)
    optimum = functions.Hartmann(6).optimizers[0].tolist()
    space = dict(base.space)
    for i in (0, 2, 4):
        low = round(optimum[i] - 0.1 * math.floor((optimum[i] - space[f"x{i}"].low) / 0.1), 6)
        space[f"x{i}"] = Real(low, round(low + 0.9, 6), step=0.1)
    return Problem(space, base.regret, 45)


def training_run(seed):
    """Return a made-up validation loss, whose log scales, integers and category interact."""
    best_rate = np.random.default_rng(seed).uniform(-4, -2)
    effects = {"sgd": (1.0, 0.3), "adam": (0.0, 0.0), "rmsprop": (-0.5, 0.1)}

    def regret(point):
        offset, rise = effects[point["method"]]
        depth, width = (point["layers"] - 5) / 4, math.log2(point["width"] / 128) / 3
        rate = math.log10(point["rate"]) - best_rate - offset + 0.5 * depth
        decay = (math.log10(point["decay"]) + 4) / 3
        return math.log1p(rate**2 + depth**2 + width**2 + depth * width + decay**2) + rise

    space = {
        "rate": Real(1e-6, 1, log=True),
        "decay": Real(1e-8, 0.1, log=True),
        "layers": Integer(1, 12),
        "width": Integer(8, 1024, log=True),
        "method": Categorical(effects),
    }
    return Problem(space, regret, 40)


def penalised(name, penalty, margin, seed):
    """Return a problem that gives `penalty` beyond a random plane, `margin` from the optimum."""
    base = STANDARD[name](seed)
    low, high = np.array([(p.low, p.high) for p in base.space.values()]).T
    optimum = STANDARD[name].args[0].optimizers[0].numpy()
    normal = np.random.default_rng(seed).normal(size=len(low))
    normal /= np.linalg.norm(normal)

    def regret(point):
        offset = (np.array([point[name] for name in base.space]) - optimum) / (high - low)
        return penalty if offset @ normal > margin else base.regret(point)

    return replace(base, regret=regret)


def exponentiated(name, rate, seed):
    """Return a problem whose values are spread over many decades."""
    base = STANDARD[name](seed)
    return replace(
        base, regret=lambda point: math.expm1(min(rate * base.regret(point), 700)) / rate
    )


def read_pool(data, name):
    """Read the distinct inputs of a data set, and their mean outcomes with smaller as better."""
    file, sign = POOLS[name]
    table = pd.read_csv(Path(data) / "experiments" / file)
    means = table.groupby(list(table.columns[:-1]))[table.columns[-1]].mean()
    return means.index.to_frame(index=False), sign * means.to_numpy()


STANDARD = {
    "branin-2": partial(shifted, functions.Branin(), 30),
    "camel-2": partial(shifted, functions.SixHumpCamel(), 35),
    "hartmann-3": partial(shifted, functions.Hartmann(3), 30),
    "rosenbrock-4": partial(shifted, functions.Rosenbrock(4), 40),
    "ackley-5": partial(shifted, functions.Ackley(5), 45),
    "hartmann-6": partial(shifted, functions.Hartmann(6), 60),
    "levy-8": partial(shifted, functions.Levy(8), 45),
    "griewank-10": partial(shifted, functions.Griewank(10), 45),
}
REALISTIC = {
    "noisy branin-2": partial(noisy, "branin-2", 2.0, 35),
    "noisy hartmann-3": partial(noisy, "hartmann-3", 0.1, 35),
    "noisy hartmann-6": partial(noisy, "hartmann-6", 0.1, 50),
    "mixed branin": branin_by_category,
    "stepped hartmann-6": stepped_hartmann,
    "training run": training_run,
}
PENALISED = {
    "branin-2, 1e12": partial(penalised, "branin-2", 1e12, 0.15),
    "camel-2, 1e6": partial(penalised, "camel-2", 1e6, 0.05),
    "hartmann-3, 1e12": partial(penalised, "hartmann-3", 1e12, 0.1),
    "hartmann-3, 1e3": partial(penalised, "hartmann-3", 1e3, 0.1),
    "exp of branin-2": partial(exponentiated, "branin-2", 0.1),
    "exp of hartmann-3": partial(exponentiated, "hartmann-3", 6.0),
}
POOLS = {
    "autoam": ("AutoAM_dataset.csv", -1),
    "barrel": ("Crossed barrel_dataset.csv", -1),
    "perovskite": ("Perovskite_dataset.csv", 1),
}
