"""Noisy, batched, high-dimensional and limited problems, beside BoTorch's default qLogNEI.

Each run returns its `regret` and the CPU `seconds` that it took. A batched run adds its `spread`,
and a run with a limit says whether its recommendation is truly `feasible`.
"""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from bayes_contenders import decode, default_model, unit_cube
from bayes_problems import STANDARD, Problem, shifted
from botorch import test_functions as functions
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.acquisition.objective import GenericMCObjective
from botorch.optim import optimize_acqf

import torchopt as to
from torchopt.bayes import Real


def variant(base, seed, padding=0, **changes):
    """Return a problem with other settings, and `padding` more inputs that have no effect."""
    problem = STANDARD[base](seed) if isinstance(base, str) else shifted(base, 0, seed)
    idle = {f"idle{i}": Real(0, 1) for i in range(padding)}
    return replace(problem, space=problem.space | idle, **changes)


def yield_and_purity(seed):
    """The yield rises as the purity falls, so the optimum lies on the limit."""
    space = {"x": Real(0, 1), "y": Real(0, 1)}
    return Problem(space, lambda p: 20 - 40 * p["x"], 30, 1.0, limit=lambda p: 4 * p["x"] - 2)


def bowl_outside_a_ball(seed):
    """The centre of a bowl is forbidden; the optimum is the nearest point of an allowed ball."""
    centre = np.random.default_rng(seed).uniform(0.6, 0.9, 3)
    least = (np.linalg.norm(centre - 0.3) - 0.4) ** 2

    def distance(point, other):
        return float(np.linalg.norm(np.array([point[name] for name in "abc"]) - other))

    return Problem(
        dict.fromkeys("abc", Real(0, 1)),
        lambda p: 20 * (distance(p, centre) ** 2 - least),
        30,
        0.5,
        limit=lambda p: 10 * (distance(p, 0.3) - 0.4),
    )


CAMPAIGNS = {
    "branin-2 with noise": partial(variant, "branin-2", noise=2.0, budget=28),
    "hartmann-3 with noise": partial(variant, "hartmann-3", noise=0.1, budget=28),
    "hartmann-6 by 8": partial(variant, "hartmann-6", batch=8, budget=48),
    "noisy rosenbrock-3 by 8": partial(
        variant, functions.Rosenbrock(3), noise=50.0, batch=8, budget=40
    ),
    "levy-12": partial(variant, functions.Levy(12), budget=32),
    "styblinski-20 by 4": partial(variant, functions.StyblinskiTang(20), batch=4, budget=36),
    "hartmann-3 in 50-D by 4": partial(variant, "hartmann-3", padding=47, batch=4, budget=36),
}
NOISY_LIMITS = {"yield and purity": yield_and_purity, "bowl and ball": bowl_outside_a_ball}


def observe(problem, point, rng):
    """Return the noisy regret of a point, and then its noisy excess over the limit, if any."""
    exact = [problem.regret(point)] + ([problem.limit(point)] if problem.limit else [])
    return [value + problem.noise * rng.normal() for value in exact]


def mean_nearest_distance(batches):
    """Return the mean distance from a point to its nearest neighbour in the same batch."""
    return float(torch.cdist(batches, batches).kthvalue(2).values.mean())


def summary(problem, points, chosen, started):
    """Describe a run that evaluated `points` and recommends `chosen`."""
    result = {"regret": problem.regret(chosen), "seconds": time.process_time() - started}
    if problem.batch > 1:
        units = torch.cat([p.encode([x[n] for x in points]) for n, p in problem.space.items()], 1)
        batches = units.view(-1, problem.batch, units.shape[1])[16 // problem.batch :]
        result["spread"] = mean_nearest_distance(batches)  # of those after the initial designs
    if problem.limit:
        allowed = [problem.regret(point) for point in points if problem.limit(point) <= 0]
        result["feasible"] = problem.limit(chosen) <= 0
        result["feasible runs"] = len(allowed)
        result["best feasible run"] = min(allowed, default=np.inf)
    return result


def run_torchopt(criterion, problem, seed, device):
    started, rng = time.process_time(), np.random.default_rng(seed)
    names = ["regret", "excess"] if problem.limit else ["regret"]
    optimizer = to.BayesOptimizer(
        problem.space,
        direction={"regret": "minimize"},
        require={"excess": (None, 0)} if problem.limit else None,
        budget=problem.budget,
        criterion=criterion,
        seed=seed,
        device=device,
    )
    for _ in range(problem.budget // problem.batch):
        for point in optimizer.ask(problem.batch):
            optimizer.tell(point, dict(zip(names, observe(problem, point, rng), strict=True)))
    chosen = optimizer.recommend() if problem.noise else optimizer.best
    return summary(problem, [trial.point for trial in optimizer.trials], chosen.point, started)


def run_botorch(problem, seed, device):
    """Run qLogNEI as BoTorch's tutorials do: the default model, and a batch optimised jointly."""

    def fit():
        return default_model(x, -x.new_tensor(rows))

    started, rng = time.process_time(), np.random.default_rng(seed)
    torch.manual_seed(seed)
    sobol = torch.quasirandom.SobolEngine(len(problem.space), True, seed)
    x = sobol.draw(10 if problem.batch == 1 else 8, dtype=torch.float64).to(device)
    cube = unit_cube(x)
    rows = [observe(problem, decode(problem, unit), rng) for unit in x]
    first = GenericMCObjective(lambda y, X=None: y[..., 0])
    limits = {"objective": first, "constraints": [lambda y: -y[..., 1]]} if problem.limit else {}
    while len(x) < problem.budget:
        acquisition = qLogNoisyExpectedImprovement(fit(), x, **limits)
        new, _ = optimize_acqf(acquisition, cube, problem.batch, 10, 512, options={"maxiter": 200})
        x = torch.cat([x, new])
        rows += [observe(problem, decode(problem, unit), rng) for unit in new]
    means = fit().posterior(x).mean.detach() if problem.noise else -x.new_tensor(rows)
    scores = means[:, 0] + 1e6 * means[:, 1:].clamp_max(0).sum(-1)
    points = [decode(problem, unit) for unit in x]
    return summary(problem, points, points[scores.argmax()], started)


def batch_spreads(inputs, losses, seed):
    """Show both optimisers 30 rows of a data set, and measure the next batch of eight."""
    rows = np.random.default_rng(seed).permutation(len(losses))[:30]
    units = ((inputs - inputs.min()) / (inputs.max() - inputs.min())).iloc[rows]
    optimizer = to.BayesOptimizer(dict.fromkeys(units, (0, 1)), seed=seed)
    optimizer.tell_table(units.assign(value=losses[rows]))
    x, y = torch.tensor(units.to_numpy()), -torch.tensor(losses[rows])
    torch.manual_seed(seed)
    acquisition = qLogNoisyExpectedImprovement(default_model(x, y[:, None]), x)
    batches = {
        "torchopt": x.new_tensor([[*point.values()] for point in optimizer.ask(8)]),
        "qlognei": optimize_acqf(acquisition, unit_cube(x), 8, 10, 512)[0],
    }
    return {name: mean_nearest_distance(batch) for name, batch in batches.items()}


IN_CAMPAIGNS = {
    "lookahead": partial(run_torchopt, "lookahead"),
    "ei": partial(run_torchopt, "ei"),
    "qlognei": run_botorch,
}
