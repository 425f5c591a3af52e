"""Order jobs and assign them to unrelated machines, for the least weighted tardiness."""

import numpy as np

import torchopt as to
from energies.annealers import accepts, compiled, inlined, labels, randint, random
from torchopt.variables import Labels, Permutation

TUNED = (50, 5, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="100", machines=8):
    """Return the times `[jobs, machines]`, and the jobs' weights and due dates."""
    source, jobs = np.random.default_rng(0), int(name)
    return (
        source.integers(10, 100, (jobs, machines)),
        source.integers(1, 10, jobs),
        source.integers(20, 220, jobs),
    )


def model(times, weights, dues):
    def tardiness(order, machine, times, weights, dues):
        clocks, total = np.zeros(times.shape[1], np.int64), 0
        for job in order:
            clocks[machine[job]] += times[job, machine[job]]
            total += weights[job] * max(clocks[machine[job]] - dues[job], 0)
        return total

    variables = {"order": Permutation(len(times)), "machine": Labels(*times.shape)}
    return to.Energy(tardiness, variables, batched=False, args=(times, weights, dues))


def by_hand(*instance):
    return anneal, *instance


@inlined
def _tardiness(machine, queues, lengths, times, weights, dues):
    clock = total = 0
    for k in range(lengths[machine]):
        job = queues[machine, k]
        clock += times[job, machine]
        total += weights[job] * max(clock - dues[job], 0)
    return total


@inlined
def _transfer(queues, lengths, a, i, b, k):
    """Move the job at place i on machine a to place k on machine b."""
    job = queues[a, i]
    lengths[a] -= 1
    for place in range(i, lengths[a]):
        queues[a, place] = queues[a, place + 1]
    for place in range(lengths[b], k, -1):
        queues[b, place] = queues[b, place - 1]
    queues[b, k] = job
    lengths[b] += 1


@compiled
def anneal(steps, temperature, cooling, penalty, times, weights, dues):
    """Keep a queue for each machine, and recompute only the two that a move changes."""
    jobs, machines = times.shape
    queues, lengths = np.zeros((machines, jobs + 1), np.int64), np.zeros(machines, np.int64)
    for job, machine in enumerate(labels(machines, jobs)):
        queues[machine, lengths[machine]] = job
        lengths[machine] += 1
    costs = np.zeros(machines, np.int64)
    for machine in range(machines):
        costs[machine] = _tardiness(machine, queues, lengths, times, weights, dues)
    best = energy = costs.sum()
    for _ in range(steps):
        temperature *= cooling
        a, b, swaps = randint(machines), randint(machines), random() < 0.5
        if lengths[a] == 0 or (swaps and lengths[b] == 0):
            continue
        i, k = randint(lengths[a]), randint(lengths[b] + (not swaps and a != b))
        if swaps:
            queues[a, i], queues[b, k] = queues[b, k], queues[a, i]
        else:
            _transfer(queues, lengths, a, i, b, k)
        cost_a = _tardiness(a, queues, lengths, times, weights, dues)
        cost_b = _tardiness(b, queues, lengths, times, weights, dues)
        delta = cost_a - costs[a] + (cost_b - costs[b]) * (a != b)
        if accepts(delta, temperature):
            costs[a], costs[b], energy = cost_a, cost_b, energy + delta
            best = min(best, energy)
        elif swaps:
            queues[a, i], queues[b, k] = queues[b, k], queues[a, i]
        else:
            _transfer(queues, lengths, b, k, a, i)
    return best
