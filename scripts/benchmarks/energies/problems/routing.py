"""Route vehicles of limited capacity from one depot, for the least total length."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import compiled, insert, permutation, randint, random
from energies.files import rows
from torchopt.variables import Arrangement

TUNED = (80, 5, 130)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="X-n101-k25"):
    """Return the distances and demands (depot first), the capacity, vehicles and places."""
    lines = rows(data / "cvrp" / f"{name}.vrp")
    numbers = [row for row in lines if row[0].isdigit()]
    points = np.array([row[1:] for row in numbers if len(row) == 3], float)
    demands = np.array([row[1] for row in numbers if len(row) == 2], int)
    capacity = next(int(row[-1]) for row in lines if row[0].startswith("CAPACITY"))
    distances = (np.linalg.norm(points[:, None] - points, axis=2) + 0.5).astype(int)
    return distances, demands, capacity, int(demands.sum() / capacity * 1.1) + 2, points


def model(distances, demands, capacity, vehicles, points=None):
    distances, demands = torch.tensor(distances), torch.tensor(demands)

    def length(stops):  # one round of all customers, in which each 0 starts a vehicle's route
        return distances[stops, stops.roll(1, 1)].sum(1)

    def overload(stops):
        loads = stops.new_zeros(len(stops), vehicles + 1)
        return loads.scatter_add(1, (stops == 0).cumsum(1), demands[stops]) - capacity

    stops = Arrangement([0] * vehicles + list(range(1, len(demands))), fixed={0: 0}, near=points)
    return to.Energy(length, stops, constraints={"capacity": overload})


def by_hand(distances, demands, capacity, vehicles, points):
    return anneal, distances, demands, capacity, vehicles


@compiled
def anneal(steps, temperature, cooling, penalty, d, demands, capacity, vehicles):
    """A move's length takes a few reads. Its loads are found only if that does not rule it out."""
    x = np.concatenate((np.zeros(vehicles, np.int64), np.arange(1, len(d)), np.zeros(1, np.int64)))
    x[1:-1] = x[1:-1][permutation(len(x) - 2)]
    best, length, excess = np.inf, sum([d[x[k], x[k + 1]] for k in range(len(x) - 1)]), 10**6
    for _ in range(steps):
        temperature *= cooling
        kind, a, b = randint(3), 1 + randint(len(x) - 2), 1 + randint(len(x) - 2)
        i, j = min(a, b), max(a, b)
        p, u, v, q = x[i - 1], x[i], x[j], x[j + 1]
        delta = -d[p, u] - d[v, q]
        if i == j:
            continue
        if kind == 0 or j == i + 1:
            kind, delta = 0, delta + d[p, v] + d[u, q]
        elif kind == 1:
            delta += (
                d[p, v]
                + d[u, q]
                + d[v, x[i + 1]]
                + d[x[j - 1], u]
                - d[u, x[i + 1]]
                - d[x[j - 1], v]
            )
        elif a < b:
            delta += d[p, x[i + 1]] + d[v, u] + d[u, q] - d[u, x[i + 1]]
        else:
            delta += d[p, v] + d[v, u] + d[x[j - 1], q] - d[x[j - 1], v]
        slack = penalty * excess - delta - temperature * np.log(random())
        for attempt in range(2 if slack >= 0 else 0):  # the second takes the move back
            if kind == 2:
                insert(x, a, b)
                a, b = b, a
            else:
                for k in range((j - i + 1) // 2 if kind == 0 else 1):
                    x[i + k], x[j - k] = x[j - k], x[i + k]
            load = over = 0
            for stop in x[: len(x) * (1 - attempt)]:
                over += max(load - capacity, 0) * (stop == 0)
                load = (load + demands[stop]) * (stop != 0)
            if attempt == 0 and penalty * over <= slack:
                length, excess = length + delta, over
                best = best if excess else min(best, length)
                break
    return best


def cp_sat(model, distances, demands, capacity, vehicles, points):
    loads = [model.new_int_var(int(demand), capacity, "") for demand in demands]
    arcs = [(i, j, model.new_bool_var("")) for i, j in np.ndindex(distances.shape) if i != j]
    model.add_multiple_circuit(arcs)
    for i, j, used in arcs:
        if i and j:
            model.add(loads[j] >= loads[i] + int(demands[j])).only_enforce_if(used)
    return sum(int(distances[i, j]) * used for i, j, used in arcs)


def pyvrp(instance, seconds, seed):
    from pyvrp import Model
    from pyvrp.stop import MaxRuntime

    distances, demands, capacity, *_ = instance
    model = Model()
    model.add_vehicle_type(len(demands), capacity=capacity)
    places = [model.add_location(0, 0) for _ in demands]
    model.add_depot(places[0])
    for place, demand in zip(places[1:], demands[1:], strict=True):
        model.add_client(place, delivery=int(demand))
    for (i, j), distance in np.ndenumerate(distances):
        model.add_edge(places[i], places[j], int(distance))
    return model.solve(MaxRuntime(seconds), seed=seed, display=False).cost()
