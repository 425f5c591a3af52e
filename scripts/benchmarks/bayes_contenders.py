"""How benchmark_bayes.py runs each optimiser. Each starts from its own default design."""

import math
from functools import partial

import numpy as np
import optuna
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import torchopt as to
from torchopt.bayes.space import Categorical, Integer, Space

BOTORCH_DESIGN = 10  # as many as Optuna's
POOL_DESIGN = 5  # random rows, the same for everyone


def observer(problem, seed):
    rng = np.random.default_rng(seed)
    return lambda point: problem.regret(point) + problem.noise * rng.normal()


def run_torchopt(criterion, problem, seed, device):
    """Return the regret of the point that the optimiser ends with."""
    observe = observer(problem, seed)
    optimizer = to.BayesOptimizer(
        problem.space, budget=problem.budget, criterion=criterion, seed=seed, device=device
    )
    optimizer.run(lambda **point: observe(point), progress=False)
    return problem.regret((optimizer.recommend() if problem.noise else optimizer.best).point)


def distributions(space):
    def convert(p):
        if isinstance(p, Categorical):
            return optuna.distributions.CategoricalDistribution(p.choices)
        if isinstance(p, Integer):
            return optuna.distributions.IntDistribution(p.low, p.high, p.log, p.step)
        return optuna.distributions.FloatDistribution(p.low, p.high, p.log, p.step)

    return {name: convert(parameter) for name, parameter in space.items()}


def optuna_study(problem, seed):
    """Set Optuna up at its best: it is told whether there is noise."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=not problem.noise)
    return optuna.create_study(sampler=sampler)


def run_optuna(problem, seed, device):
    observe, study = observer(problem, seed), optuna_study(problem, seed)
    for _ in range(problem.budget):
        trial = study.ask(distributions(problem.space))
        study.tell(trial, observe(trial.params))
    return problem.regret(study.best_params)


def decode(problem, unit):
    """Return the named point at a point of the unit cube."""
    return Space(problem.space).decode_rows(unit[None])[0]


def unit_cube(x):
    """Return BoTorch's bounds for points like `x` [n, d]."""
    return torch.stack([torch.zeros_like(x[0]), torch.ones_like(x[0])])


def default_model(x, y):
    """Fit BoTorch's default model to the outcomes `y` [n, outputs]."""
    model = SingleTaskGP(x, y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def default_log_ei(x, losses):
    y = -torch.tensor(losses, dtype=torch.float64, device=x.device)
    return LogExpectedImprovement(default_model(x, y[:, None]), best_f=y.max())


def run_botorch(problem, seed, device):
    def loss(unit):
        return problem.regret(decode(problem, unit))

    torch.manual_seed(seed)
    sobol = torch.quasirandom.SobolEngine(len(problem.space), True, seed)
    x = sobol.draw(BOTORCH_DESIGN, dtype=torch.float64).to(device)
    cube = unit_cube(x)
    losses = [loss(unit) for unit in x]
    while len(losses) < problem.budget:
        new, _ = optimize_acqf(default_log_ei(x, losses), cube, 1, num_restarts=10, raw_samples=512)
        x = torch.cat([x, new])
        losses.append(loss(new[0]))
    return min(losses)


def top_rows(losses):
    """Return the rows of the best 1% of a pool."""
    return set(np.argsort(losses)[: math.ceil(len(losses) / 100)].tolist())


def replay(choose, losses, seed):
    """Count the evaluations that `choose(rows tried) -> row` needs to reach the top of a pool."""
    design = np.random.default_rng(seed).permutation(len(losses))[:POOL_DESIGN].tolist()
    top, tried = top_rows(losses), []
    while not top.intersection(tried):
        tried.append(design[len(tried)] if len(tried) < POOL_DESIGN else choose(tried))
    return len(tried)


def replay_torchopt(criterion, pool, seed, device):
    inputs, losses = pool
    points = inputs.to_dict("records")
    optimizer = to.BayesOptimizer(candidates=points, criterion=criterion, seed=seed, device=device)

    def choose(tried):
        for row in tried if len(tried) == POOL_DESIGN else tried[-1:]:
            optimizer.tell(points[row], losses[row])
        return points.index(optimizer.ask())

    return replay(choose, losses, seed)


def replay_botorch(pool, seed, device):
    inputs, losses = pool
    x = torch.tensor(((inputs - inputs.min()) / (inputs.max() - inputs.min())).to_numpy())
    x = x.to(device)
    torch.manual_seed(seed)

    def choose(tried):
        values = default_log_ei(x[tried], losses[tried])(x[:, None]).detach()
        values[tried] = -math.inf
        return int(values.argmax())

    return replay(choose, losses, seed)


ON_FUNCTIONS = {
    "lookahead": partial(run_torchopt, "lookahead"),
    "two_step_ei": partial(run_torchopt, "two_step_ei"),
    "ei": partial(run_torchopt, "ei"),
    "optuna": run_optuna,
    "botorch": run_botorch,
}
ON_POOLS = {
    "two_step_ei": partial(replay_torchopt, "two_step_ei"),
    "ei": partial(replay_torchopt, "ei"),
    "botorch": replay_botorch,
}
