"""Schedule jobs that each visit the machines in their own order, for the least makespan."""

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
from torchopt.variables import Arrangement

TUNED = (16, 1.25, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="la40"):
    """Return the machines and the times, each `[jobs, operations]`."""
    table = np.array(rows(data / "jobshop" / f"{name}.txt")[1:], int)
    return table[:, ::2].copy(), table[:, 1::2].copy()


def model(machines, times):
    def makespan(order, machines, times):  # a job's k-th appearance is its k-th operation
        jobs, operations = times.shape
        done, ready, free = np.zeros((3, max(jobs, operations)), np.int64)
        for job in order:
            machine = machines[job, done[job]]
            ready[job] = free[machine] = max(ready[job], free[machine]) + times[job, done[job]]
            done[job] += 1
        return free.max()

    order = Arrangement(np.arange(times.size) % len(times))
    return to.Energy(makespan, order, batched=False, args=(machines, times))


def by_hand(machines, times):
    return anneal, machines, times


@compiled
def anneal(steps, temperature, cooling, penalty, machines, times):
    order, best, energy = permutation(times.size) % len(times), 10**9, 10**9
    scratch = np.zeros((3, max(times.shape)), np.int64)
    done, ready, free = scratch[0], scratch[1], scratch[2]
    for _ in range(steps):
        temperature *= cooling
        i, j = randint(len(order)), randint(len(order))
        insert(order, i, j)
        scratch[:] = 0
        for job in order:
            machine = machines[job, done[job]]
            ready[job] = free[machine] = max(ready[job], free[machine]) + times[job, done[job]]
            done[job] += 1
        if accepts(free.max() - energy, temperature):
            energy = free.max()
            best = min(best, energy)
        else:
            insert(order, j, i)
    return best


def cp_sat(model, machines, times):
    return schedule(model, machines, times)[1]
