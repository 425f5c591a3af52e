"""What the problems' CP-SAT models share. Each problem has its usual formulation."""

from itertools import pairwise

import numpy as np


def solve(formulate, instance, maximize, seconds, workers, seed):
    """Return the best value that CP-SAT finds, or NaN. Building the model is not charged."""
    from ortools.sat.python import cp_model

    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    (model.maximize if maximize else model.minimize)(formulate(model, *instance))
    options = solver.parameters
    options.max_time_in_seconds, options.num_workers, options.random_seed = seconds, workers, seed
    found = solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return solver.objective_value if found else np.nan


def bits(model, *shape):
    return np.array([model.new_bool_var("") for _ in range(np.prod(shape))]).reshape(shape)


def one_of(model, *shape):
    choices = bits(model, *shape)
    for row in choices.reshape(-1, shape[-1]):
        model.add_exactly_one(row)
    return choices


def above_zero(model, value):
    excess = model.new_int_var(0, 10**6, "")
    model.add(excess >= value)
    return excess


def schedule(model, machines, times):
    """Return the operations' starts, and the makespan."""
    horizon = int(times.sum())
    starts = np.array([model.new_int_var(0, horizon, "") for _ in times.flat]).reshape(times.shape)
    makespan = model.new_int_var(0, horizon, "")
    for job, lengths in zip(starts, times.tolist(), strict=True):
        for (start, following), length in zip(pairwise([*job, makespan]), lengths, strict=True):
            model.add(following >= start + length)
    for machine in np.unique(machines):
        own = zip(starts[machines == machine], times[machines == machine].tolist(), strict=True)
        model.add_no_overlap([model.new_fixed_size_interval_var(*pair, "") for pair in own])
    return starts, makespan
