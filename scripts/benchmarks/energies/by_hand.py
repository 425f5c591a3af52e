"""Plain Numba annealers of the same ten problems, with the same moves.

Each has its own difference and, in `TUNED`, the temperatures and penalty that a grid search found
best for it. Each returns the best value that it met.
"""

# ruff: noqa: NPY002

import numpy as np
from numba import njit
from numpy.random import random

compiled = njit(cache=True, error_model="numpy")
TUNED = {  # hot, cold, penalty
    "colouring": (0.25, 0.14, 0),
    "exams": (125, 10, 1600),
    "flow_shop": (24, 0.4, 0),
    "job_shop": (16, 1.25, 0),
    "routing": (80, 5, 130),
    "max_sat": (0.56, 0.12, 0),
    "roster": (3.2, 0.04, 0),
    "packing": (96, 0.5, 0),
    "set_cover": (3.2, 0.5, 6.25),
    "maximin": (10, 0.1, 0),
}


@njit(inline="always")
def randint(count):
    return int(random() * count)  # quicker than Numba's own


@njit(inline="always")
def accepts(delta, temperature):
    return delta <= 0 or (delta < 20 * temperature and random() < np.exp(-delta / temperature))


@njit(inline="always")
def insert(order, i, j):
    moved, towards = order[i], 1 if i < j else -1
    for k in range(i, j, towards):
        order[k] = order[k + towards]
    order[j] = moved


@compiled
def seed(number):
    np.random.seed(number)


def adjacency(count, a, b):
    """For each of `count` rows: where its entries start, their columns, and their places in `a`."""
    order = np.argsort(a, kind="stable")
    return np.searchsorted(a[order], np.arange(count + 1)), b[order], order


def colouring(a, b, vertices, colours):
    starts, others, _ = adjacency(vertices, np.r_[a, b], np.r_[b, a])
    return _colouring, starts, others, colours


@compiled
def _colouring(steps, temperature, cooling, penalty, starts, others, colours):
    x = np.random.randint(0, colours, len(starts) - 1)
    best = energy = (
        sum([(x[others[starts[i] : starts[i + 1]]] == x[i]).sum() for i in range(len(x))]) // 2
    )
    for _ in range(steps):
        temperature *= cooling
        i, new, delta = randint(len(x)), randint(colours), 0
        for k in range(starts[i], starts[i + 1]):
            delta += (x[others[k]] == new) - (x[others[k]] == x[i])
        if accepts(delta, temperature):
            x[i], energy = new, energy + delta
            best = min(best, energy)
    return best


def exams(a, b, shared, count, periods):
    starts, others, order = adjacency(count, np.r_[a, b], np.r_[b, a])
    return _exams, starts, others, np.r_[shared, shared][order], periods


@compiled
def _exams(steps, temperature, cooling, penalty, starts, others, shared, periods):
    x, near = np.zeros(len(starts) - 1, np.int64), np.array([0, 16, 8, 4, 2, 1] + [0] * periods)
    best, cost, clashes = np.inf, 0, len(others) // 2
    for _ in range(steps):
        temperature *= cooling
        i, new, delta, more = randint(len(x)), randint(periods), 0, 0
        for k in range(starts[i], starts[i + 1]):
            other = x[others[k]]
            delta += shared[k] * (near[abs(new - other)] - near[abs(x[i] - other)])
            more += (other == new) - (other == x[i])
        if accepts(delta + penalty * more, temperature):
            x[i], cost, clashes = new, cost + delta, clashes + more
            best = best if clashes else min(best, cost)
    return best


def flow_shop(times):
    return _flow_shop, times


@compiled
def _flow_shop(steps, temperature, cooling, penalty, times):
    """Only the jobs from the first that moved are scheduled again."""
    jobs, machines = times.shape
    order, best, energy = np.random.permutation(jobs), 10**9, 10**9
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


def job_shop(machines, times):
    return _job_shop, machines, times


@compiled
def _job_shop(steps, temperature, cooling, penalty, machines, times):
    order, best, energy = np.random.permutation(times.size) % len(times), 10**9, 10**9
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


def routing(*instance):
    return _routing, *instance


@compiled
def _routing(steps, temperature, cooling, penalty, d, demands, capacity, vehicles):
    """A move's length takes a few reads. Its loads are found only if that does not rule it out."""
    x = np.concatenate((np.zeros(vehicles, np.int64), np.arange(1, len(d)), np.zeros(1, np.int64)))
    np.random.shuffle(x[1:-1])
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


def max_sat(variables, signs, count):
    starts, clauses, order = adjacency(count, variables.ravel(), np.arange(variables.size) // 3)
    return _max_sat, starts, clauses, signs.ravel()[order], (signs == 0).sum(1)


@compiled
def _max_sat(steps, temperature, cooling, penalty, starts, clauses, signs, true_at_zero):
    x, true = np.zeros(len(starts) - 1, np.int64), true_at_zero.copy()
    best = energy = (true == 0).sum()
    for _ in range(steps):
        temperature *= cooling
        i, delta = randint(len(x)), 0
        for k in range(starts[i], starts[i + 1]):
            delta += (true[clauses[k]] == 1) * (x[i] == signs[k]) - (true[clauses[k]] == 0)
        if accepts(delta, temperature):
            x[i], energy = 1 - x[i], energy + delta
            for k in range(starts[i], starts[i + 1]):
                true[clauses[k]] += 2 * (x[i] == signs[k]) - 1
            best = min(best, energy)
    return best


def roster(dislikes, needed):
    return _roster, dislikes, needed


@njit(inline="always")
def _change_shift(x, cover, load, dislikes, needed, i, day, new):
    old, days = x[i, day], x.shape[1]
    works, broken = (new > 0) - (old > 0), 0
    for shift, step in ((old, -1), (new, 1)):
        broken += (shift > 0) * (
            abs(cover[day, shift] + step - needed) - abs(cover[day, shift] - needed)
        )
        broken += step * (day > 0 and x[i, day - 1] == 3 and shift == 1)
        broken += step * (day + 1 < days and x[i, day + 1] == 1 and shift == 3)
        cover[day, shift] += step
    if works:
        before = after = 0
        while before < min(5, day) and x[i, day - before - 1]:
            before += 1
        while after < min(5, days - day - 1) and x[i, day + after + 1]:
            after += 1
        broken += (
            works * max(before + after - 4, 0) + max(load[i] + works - 20, 0) - max(load[i] - 20, 0)
        )
    x[i, day], load[i] = new, load[i] + works
    return 10 * broken + dislikes[i, day, new] - dislikes[i, day, old]


@compiled
def _roster(steps, temperature, cooling, penalty, dislikes, needed):
    people, days, _ = dislikes.shape
    x, cover, load = (
        np.zeros((people, days), np.int64),
        np.zeros((days, 4), np.int64),
        np.zeros(people, np.int64),
    )
    best = energy = 30 * needed * days + dislikes[:, :, 0].sum()
    for step in range(steps):
        temperature *= cooling
        i, j, day = randint(people), randint(people), randint(days)
        old, swaps = x[i, day], step % 2
        new, delta = x[j, day] if swaps else randint(4), 0
        for attempt in range(2 if new != old else 0):  # the second takes the move back
            for side in range(1 + swaps):
                shift = new if side == attempt else old
                delta += _change_shift(
                    x, cover, load, dislikes, needed, j if side else i, day, shift
                )
            if attempt == 0 and accepts(delta, temperature):
                energy += delta
                best = min(best, energy)
                break
    return best


def packing(*instance):
    return _packing, *instance


@compiled
def _packing(steps, temperature, cooling, penalty, sizes, capacity, bins):
    x = np.random.randint(0, bins, len(sizes))
    over = np.bincount(x, sizes, bins).astype(np.int64) - capacity
    best = energy = np.maximum(over, 0).sum()
    for step in range(steps):
        temperature *= cooling
        i, j, swaps = randint(len(x)), randint(len(x)), step % 4 > 0
        a, b, moved = x[i], x[j] if swaps else randint(bins), sizes[i] - swaps * sizes[j]
        delta = (
            max(over[a] - moved, 0) + max(over[b] + moved, 0) - max(over[a], 0) - max(over[b], 0)
        )
        if a != b and accepts(delta, temperature):
            over[a], over[b], energy = over[a] - moved, over[b] + moved, energy + delta
            x[j], x[i] = a if swaps else x[j], b
            best = min(best, energy)
    return best


def set_cover(holds, costs):
    starts, elements, _ = adjacency(len(costs), *holds.T.nonzero())
    return _set_cover, starts, elements, costs, len(holds)


@compiled
def _set_cover(steps, temperature, cooling, penalty, starts, elements, costs, bare):
    x, covers, best, cost = np.zeros(len(costs), np.int64), np.zeros(bare, np.int64), np.inf, 0
    for _ in range(steps):
        temperature *= cooling
        i, turning = randint(len(x)), 0
        for k in range(starts[i], starts[i + 1]):
            turning += covers[elements[k]] == x[i]
        step = 1 - 2 * x[i]
        if accepts(step * (costs[i] - penalty * turning), temperature):
            x[i], cost, bare = x[i] + step, cost + step * costs[i], bare - step * turning
            for k in range(starts[i], starts[i + 1]):
                covers[elements[k]] += step
            best = best if bare else min(best, cost)
    return best


def maximin(*instance):
    return _maximin, *instance


@compiled
def _maximin(steps, temperature, cooling, penalty, points, dimensions):
    """A swap changes two rows of distances. The rest are searched only if the least may be gone."""
    x, d = np.empty((dimensions, points), np.int64), np.diag(np.full(points, 10**9))
    for column in x:
        column[:] = np.random.permutation(points)
        d += (column[:, None] - column) ** 2
    best = least = d.min()
    for _ in range(steps):
        temperature *= cooling
        column, i, j = x[randint(dimensions)], randint(points), randint(points)
        for attempt in range(2):  # the second takes the move back
            was, now = 10**9, least
            for k in range(points):
                if k != i and k != j:
                    change = (column[j] - column[k]) ** 2 - (column[i] - column[k]) ** 2
                    was = min(was, d[i, k], d[j, k])
                    d[i, k] = d[k, i] = d[i, k] + change
                    d[j, k] = d[k, j] = d[j, k] - change
                    now = min(now, d[i, k], d[j, k])
            column[i], column[j] = column[j], column[i]
            now = d.min() if attempt == 0 and now == least == was else now
            if attempt == 0 and accepts(least - now, temperature):
                best, least = max(best, now), now
                break
    return best
