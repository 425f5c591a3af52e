"""Order jobs through a line of machines for the least makespan."""

from itertools import combinations

import numpy as np

import torchopt as to
from energies.annealers import (
    accepts,
    compiled,
    insert,
    permutation,
    randint,
)
from energies.cp_sat import schedule
from energies.files import rows
from torchopt.variables import Permutation

TUNED = (24, 0.4, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="Ta051"):
    """Return the times, `[jobs, machines]`."""
    return (np.array(rows(data / "flowshop" / f"{name}.txt")[1:], int).T.copy(),)


def model(times):
    def makespan(order, times):
        ends = np.zeros(times.shape[1], np.int64)
        for job in order:
            end = 0
            for machine in range(len(ends)):
                end = ends[machine] = max(end, ends[machine]) + times[job, machine]
        return ends[-1]

    return to.Energy(makespan, Permutation(len(times)), batched=False, args=(times,))


def by_hand(times):
    return anneal, times


@compiled
def anneal(steps, temperature, cooling, penalty, times):
    """Only the jobs from the first that moved are scheduled again."""
    jobs, machines = times.shape
    order, best, energy = permutation(jobs), 10**9, 10**9
    ends, tried = np.zeros((2, jobs + 1, machines), np.int64)
    for step in range(steps):
        temperature *= cooling
        i, j = randint(jobs) if step else 0, randint(jobs)
        insert(order, i, j)
        first = min(i, j)
        tried[first] = ends[first]
        for k in range(first, jobs):
            end = 0
            for m in range(machines):
                end = tried[k + 1, m] = max(end, tried[k, m]) + times[order[k], m]
        if accepts(tried[-1, -1] - energy, temperature):
            ends[first:], energy = tried[first:], tried[-1, -1]
            best = min(best, energy)
        else:
            insert(order, j, i)
    return best


def cp_sat(model, times):
    starts, makespan = schedule(model, np.indices(times.shape)[1], times)
    for i, j in combinations(range(len(times)), 2):
        first = model.new_bool_var("")
        for m in range(times.shape[1]):
            model.add(starts[i, m] + int(times[i, m]) <= starts[j, m]).only_enforce_if(first)
            model.add(starts[j, m] + int(times[j, m]) <= starts[i, m]).only_enforce_if(~first)
    return makespan
