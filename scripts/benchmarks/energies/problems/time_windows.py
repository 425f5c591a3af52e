"""Visit each customer within a window of time, on the shortest tour from a depot."""

from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import pad

import torchopt as to
from energies.annealers import compiled, insert, permutation, randint, random
from torchopt.variables import Permutation

TUNED = (200, 0.5, 8)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="n100w60.001"):
    """Return the travel times, and when each place opens and closes. The depot is first."""
    numbers = np.array((data / "tsptw" / f"{name}.txt").read_text().split(), float)
    count = int(numbers[0])
    times, windows = np.split(numbers[1:], [count**2])
    return times.reshape(count, count), windows[::2].copy(), windows[1::2].copy()


def model(times, opens, closes):
    times, opens, closes = map(torch.tensor, (times, opens, closes))

    def length(order):
        route = pad(order + 1, (1, 1))
        return times[route[:, :-1], route[:, 1:]].sum(1)

    def lateness(order):
        clock, late = times.new_zeros(len(order)), []
        for here, there in pairwise(pad(order + 1, (1, 1)).T):
            clock = torch.maximum(clock + times[here, there], opens[there])
            late.append(clock - closes[there])
        return torch.stack(late, 1)

    return to.Energy(
        length,
        Permutation(len(times) - 1),
        constraints={"late": lateness},
    )


def by_hand(*instance):
    return anneal, *instance


@compiled
def anneal(steps, temperature, cooling, penalty, times, opens, closes):
    """Drive the changed route from its start, and give up once it costs too much."""
    count = len(times) - 1
    route = np.append(permutation(count) + 1, 0)
    tried, energy, best = route.copy(), 1e18, np.inf
    for _ in range(steps):
        temperature *= cooling
        i, j = randint(count), randint(count)
        for k in range(count):
            tried[k] = route[k]
        if random() < 0.3:
            for k in range(min(i, j), max(i, j) + 1):
                tried[k] = route[i + j - k]
        else:
            insert(tried, i, j)
        limit = energy - temperature * np.log(random())
        clock, length, late, here = 0.0, 0.0, 0.0, 0
        for there in tried:
            length += times[here, there]
            clock = max(clock + times[here, there], opens[there])
            late, here = late + max(clock - closes[there], 0.0), there
            if length + penalty * late > limit:
                break
        else:
            route, tried, energy = tried, route, length + penalty * late
            best = best if late else min(best, length)
    return best


def cp_sat(model, times, opens, closes):
    times, opens, closes = (part.round().astype(int).tolist() for part in (times, opens, closes))
    clocks = [model.new_int_var(*window, "") for window in zip(opens, closes, strict=True)]
    pairs = np.ndindex(len(times), len(times))
    arcs = [
        (i, j, model.new_bool_var(""))
        for i, j in pairs
        if i != j and opens[i] + times[i][j] <= closes[j]
    ]
    model.add_circuit(arcs)
    for i, j, used in arcs:
        model.add((clocks[j] if j else closes[0]) >= clocks[i] + times[i][j]).only_enforce_if(used)
    return sum(times[i][j] * used for i, j, used in arcs)
