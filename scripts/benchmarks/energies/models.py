"""The ten problems as a user would write them, with nothing tuned."""

import numpy as np
import torch
from torch.nn.functional import one_hot

import torchopt as to
from torchopt.problems.energy.proposals import (
    Flip,
    Insert,
    Mix,
    Relabel,
    Reversal,
    Swap,
    random_arrangements,
    random_bits,
    random_categories,
    random_permutations,
)


def colouring(a, b, vertices, colours):
    a, b = torch.tensor(a), torch.tensor(b)

    def clashes(x):
        return (x[:, a] == x[:, b]).sum(1)

    return to.Energy(clashes, Relabel(colours), random_categories(vertices, colours))


def exams(a, b, shared, count, periods):
    a, b, shared = map(torch.tensor, (a, b, shared))
    nearness = torch.tensor([0, 16, 8, 4, 2, 1] + [0] * periods)
    return to.Energy(
        lambda x: (shared * nearness[(x[:, a] - x[:, b]).abs()]).sum(1),
        Relabel(periods),
        random_categories(count, periods),
        constraints={"clash": lambda x: x[:, a] == x[:, b]},
    )


def flow_shop(times):
    def makespan(order, times):
        ends = np.zeros(times.shape[1], np.int64)
        for job in order:
            end = 0
            for machine in range(len(ends)):
                end = ends[machine] = max(end, ends[machine]) + times[job, machine]
        return ends[-1]

    start = random_permutations(len(times))
    return to.Energy(makespan, Insert(), start, batched=False, args=(times,))


def job_shop(machines, times):
    def makespan(order, machines, times):  # a job's k-th appearance is its k-th operation
        jobs, operations = times.shape
        done, ready, free = np.zeros((3, max(jobs, operations)), np.int64)
        for job in order:
            machine = machines[job, done[job]]
            ready[job] = free[machine] = max(ready[job], free[machine]) + times[job, done[job]]
            done[job] += 1
        return free.max()

    start = random_arrangements(np.arange(times.size) % len(times))
    return to.Energy(makespan, Insert(), start, batched=False, args=(machines, times))


def routing(distances, demands, capacity, vehicles):
    distances, demands = torch.tensor(distances), torch.tensor(demands)

    def length(stops):  # one round of all customers, in which each 0 starts a vehicle's route
        return distances[stops, stops.roll(1, 1)].sum(1)

    def overload(stops):
        loads = stops.new_zeros(len(stops), vehicles + 1)
        return loads.scatter_add(1, (stops == 0).cumsum(1), demands[stops]) - capacity

    stops = [0] * vehicles + list(range(1, len(demands)))
    moves = Mix(*(move(range(1, len(stops))) for move in (Swap, Insert, Reversal)))

    def start(chains, generator):
        return torch.nn.functional.pad(random_arrangements(stops[1:])(chains, generator), (1, 0))

    return to.Energy(length, moves, start, constraints={"capacity": overload})


def max_sat(variables, signs, count):
    variables, signs = torch.tensor(variables), torch.tensor(signs)

    def unsatisfied(x):
        return (x[:, variables] != signs).all(2).sum(1)

    return to.Energy(unsatisfied, Flip(), random_bits(count))


def roster(dislikes, needed):
    dislikes, (people, days, _) = torch.tensor(dislikes), dislikes.shape

    def cost(shifts):  # 0 is a day off, and 3 a night
        cover = (one_hot(shifts, 4)[..., 1:].sum(1) - needed).abs().sum((1, 2))
        load = ((shifts > 0).sum(2) - 20).relu().sum(1)
        runs = (shifts > 0).unfold(2, 6, 1).all(3).sum((1, 2))
        rest = ((shifts[..., :-1] == 3) & (shifts[..., 1:] == 1)).sum((1, 2))
        minded = dislikes[torch.arange(people)[:, None], torch.arange(days), shifts].sum((1, 2))
        return 10 * (cover + load + runs + rest) + minded

    moves = Mix(Relabel(4), Swap(dim=0))
    return to.Energy(cost, moves, random_categories((people, days), 4))


def packing(sizes, capacity, bins):
    sizes = torch.tensor(sizes)

    def overflow(x):
        loads = x.new_zeros(len(x), bins).scatter_add(1, x, sizes.expand_as(x))
        return (loads - capacity).relu().sum(1)

    return to.Energy(overflow, Mix(Relabel(bins), Swap()), random_categories(len(sizes), bins))


def set_cover(holds, costs):
    holds, costs = torch.tensor(holds).float(), torch.tensor(costs)
    return to.Energy(
        lambda x: (x * costs).sum(1),
        Flip(),
        random_bits(len(costs)),
        constraints={"uncovered": lambda x: x.float() @ holds.T == 0},
    )


def maximin(points, dimensions):
    a, b = torch.triu_indices(points, points, 1)

    def closest(x):  # the least squared distance
        return (x[:, a] - x[:, b]).square().sum(2).amin(1)

    start = random_arrangements(torch.arange(points)[:, None].expand(-1, dimensions), dim=0)
    return to.Energy(closest, Swap(dim=0), start, maximize=True)
