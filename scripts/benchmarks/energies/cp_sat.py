"""The ten problems for OR-Tools' CP-SAT, each in its usual formulation, and routing for PyVRP."""

from itertools import combinations, pairwise

import numpy as np
from ortools.sat.python import cp_model


def solve(name, instance, seconds, workers, seed):
    """The best value found, or NaN. Building the model is not charged."""
    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    objective = globals()[name](model, *instance)
    (model.maximize if name == "maximin" else model.minimize)(objective)
    options = solver.parameters
    options.max_time_in_seconds, options.num_workers, options.random_seed = seconds, workers, seed
    found = solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return solver.objective_value if found else np.nan


def pyvrp(instance, seconds, seed):
    from pyvrp import Model
    from pyvrp.stop import MaxRuntime

    distances, demands, capacity, _ = instance
    model = Model()
    model.add_vehicle_type(len(demands), capacity=capacity)
    places = [model.add_location(0, 0) for _ in demands]
    model.add_depot(places[0])
    for place, demand in zip(places[1:], demands[1:], strict=True):
        model.add_client(place, delivery=int(demand))
    for (i, j), distance in np.ndenumerate(distances):
        model.add_edge(places[i], places[j], int(distance))
    return model.solve(MaxRuntime(seconds), seed=seed, display=False).cost()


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


def colouring(model, a, b, vertices, colours):
    colour, clashes = (
        [model.new_int_var(0, colours - 1, "") for _ in range(vertices)],
        bits(model, len(a)),
    )
    for u, v, clash in zip(a, b, clashes, strict=True):
        model.add(colour[u] != colour[v]).only_enforce_if(~clash)
    return clashes.sum()


def exams(model, a, b, shared, count, periods):
    period, costs = [model.new_int_var(0, periods - 1, "") for _ in range(count)], []
    for u, v in zip(a, b, strict=True):
        apart, cost = model.new_int_var(1, periods, ""), model.new_int_var(0, 16, "")
        model.add(period[u] != period[v])
        model.add_abs_equality(apart, period[u] - period[v])
        model.add_element(apart, [0, 16, 8, 4, 2, 1] + [0] * periods, cost)
        costs.append(cost)
    return cp_model.LinearExpr.weighted_sum(costs, shared.tolist())


def schedule(model, machines, times):
    """The operations' starts, and the makespan."""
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


def flow_shop(model, times):
    starts, makespan = schedule(model, np.indices(times.shape)[1], times)
    for i, j in combinations(range(len(times)), 2):
        first = model.new_bool_var("")
        for m in range(times.shape[1]):
            model.add(starts[i, m] + int(times[i, m]) <= starts[j, m]).only_enforce_if(first)
            model.add(starts[j, m] + int(times[j, m]) <= starts[i, m]).only_enforce_if(~first)
    return makespan


def job_shop(model, machines, times):
    return schedule(model, machines, times)[1]


def routing(model, distances, demands, capacity, vehicles):
    loads = [model.new_int_var(int(demand), capacity, "") for demand in demands]
    arcs = [(i, j, model.new_bool_var("")) for i, j in np.ndindex(distances.shape) if i != j]
    model.add_multiple_circuit(arcs)
    for i, j, used in arcs:
        if i and j:
            model.add(loads[j] >= loads[i] + int(demands[j])).only_enforce_if(used)
    return sum(int(distances[i, j]) * used for i, j, used in arcs)


def max_sat(model, variables, signs, count):
    x, unsatisfied = bits(model, count), bits(model, len(signs))
    for clause, wanted, slack in zip(x[variables], signs, unsatisfied, strict=True):
        literals = [bit if sign else ~bit for bit, sign in zip(clause, wanted, strict=True)]
        model.add_bool_or([*literals, slack])
    return unsatisfied.sum()


def roster(model, dislikes, needed):
    x, broken = one_of(model, *dislikes.shape), []
    for staff in x[..., 1:].sum(0).flat:
        broken += [above_zero(model, staff - needed), above_zero(model, needed - staff)]
    for days in x:
        off = days[:, 0]
        broken.append(above_zero(model, len(off) - off.sum() - 20))
        broken += [above_zero(model, 1 - off[day : day + 6].sum()) for day in range(len(off) - 5)]
        broken += [above_zero(model, today[3] + after[1] - 1) for today, after in pairwise(days)]
    return 10 * sum(broken) + (x * dislikes.astype(object)).sum()


def packing(model, sizes, capacity, bins):
    loads = sizes.astype(object) @ one_of(model, len(sizes), bins)
    return sum(above_zero(model, load - capacity) for load in loads)


def set_cover(model, holds, costs):
    x = bits(model, len(costs))
    for row in holds:
        model.add_bool_or(x[row])
    return costs.astype(object) @ x


def maximin(model, points, dimensions):
    x = [[model.new_int_var(0, points - 1, "") for _ in range(points)] for _ in range(dimensions)]
    least = model.new_int_var(0, dimensions * points**2, "")
    for column in x:
        model.add_all_different(column)
    for i, j in combinations(range(points), 2):
        squares = [model.new_int_var(1, points**2, "") for _ in x]
        for square, column in zip(squares, x, strict=True):
            model.add_multiplication_equality(square, [column[i] - column[j]] * 2)
        model.add(least <= sum(squares))
    return least
