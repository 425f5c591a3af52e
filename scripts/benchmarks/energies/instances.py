"""The data of the ten problems: read from the public instances, or generated from a seed."""

from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np


def rows(path):
    lines = Path(path).read_text().splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]


def colouring(data, name="DSJC250.5", colours=28):
    edges = [row[1:] for row in rows(data / "colouring" / f"{name}.col") if row[0] == "e"]
    a, b = np.array(edges, int).T - 1
    return a, b, int(max(a.max(), b.max())) + 1, colours


def exams(data, name="yor-f-83", periods=21):
    """Pairs of exams, the students that each pair shares, and the sizes."""
    students = [sorted(map(int, row)) for row in rows(data / "exams" / f"{name}.stu")]
    pairs = Counter(pair for taken in students for pair in combinations(taken, 2))
    a, b = np.array(list(pairs)).T - 1
    return a, b, np.array(list(pairs.values())), max(map(max, students)), periods


def flow_shop(data, name="Ta051"):
    """The times, `[jobs, machines]`."""
    return (np.array(rows(data / "flowshop" / f"{name}.txt")[1:], int).T.copy(),)


def job_shop(data, name="la40"):
    """The machines and the times, each `[jobs, operations]`."""
    table = np.array(rows(data / "jobshop" / f"{name}.txt")[1:], int)
    return table[:, ::2].copy(), table[:, 1::2].copy()


def routing(data, name="X-n101-k25"):
    """The distances and demands with the depot first, the capacity, and enough vehicles."""
    lines = rows(data / "cvrp" / f"{name}.vrp")
    numbers = [row for row in lines if row[0].isdigit()]
    points = np.array([row[1:] for row in numbers if len(row) == 3], float)
    demands = np.array([row[1] for row in numbers if len(row) == 2], int)
    capacity = next(int(row[-1]) for row in lines if row[0].startswith("CAPACITY"))
    distances = (np.linalg.norm(points[:, None] - points, axis=2) + 0.5).astype(int)
    return distances, demands, capacity, int(demands.sum() / capacity * 1.1) + 2


def max_sat(data, name="2000"):
    """Random 3-SAT past the threshold: each clause's variables and the values that satisfy it."""
    source, count = np.random.default_rng(0), int(name)
    variables = np.array([source.choice(count, 3, replace=False) for _ in range(int(4.6 * count))])
    return variables, source.integers(2, size=variables.shape), count


def roster(data, name="30"):
    """What each person minds each shift on each of 28 days, and the staff that a shift needs."""
    return np.random.default_rng(0).integers(4, size=(int(name), 28, 4)), int(name) * 7 // 30


def packing(data, name="167"):
    """Sizes that fill this many bins of 1,000 exactly, three to a bin, after Falkenauer."""
    source = np.random.default_rng(0)
    first = source.integers(380, 491, int(name))
    second = source.integers(250, (1000 - first) // 2 + 1)
    return source.permutation(np.r_[first, second, 1000 - first - second]), 1000, int(name)


def set_cover(data, name="5000"):
    """Which of the sets hold each of 500 elements, and their costs."""
    source = np.random.default_rng(0)
    return source.random((500, int(name))) < 0.02, source.integers(10, 31, int(name))


def maximin(data, name="50"):
    """The points and dimensions of a Latin hypercube."""
    return int(name), 5
