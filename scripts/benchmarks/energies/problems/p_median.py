"""Open 50 sites among 1,002 towns, for the least total distance to the nearest site."""

import numpy as np
import torch

import torchopt as to
from energies.annealers import accepts, compiled, inlined, permutation, randint, random
from energies.files import rows
from torchopt.variables import Labels

TUNED = (1000, 50, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="pr1002", sites=50):
    """Return the towns' coordinates, their rounded distances and the number of sites."""
    lines = rows(data / "tsplib" / f"{name}.tsp")
    points = np.array([row[1:] for row in lines if row[0].isdigit()], float)
    return (
        points,
        np.linalg.norm(points[:, None] - points, axis=2).round().astype(np.float32),
        sites,
    )


def model(points, distances, sites):
    distances = torch.tensor(distances)

    def travel(opened):
        return distances[opened].amin(1).sum(1)

    return to.Energy(travel, Labels(sites, len(points), near=points))


def by_hand(points, distances, sites):
    return anneal, distances, distances.argsort(1)[:, 1:21].copy(), sites


@inlined
def _assign(town, opened, distances, first, second, nearest):
    first[town] = second[town] = 1e9
    for k in range(len(opened)):
        distance = distances[town, opened[k]]
        if distance < first[town]:
            first[town], second[town], nearest[town] = distance, first[town], k
        elif distance < second[town]:
            second[town] = distance


@compiled
def anneal(steps, temperature, cooling, penalty, distances, neighbours, sites):
    """Keep each town's two nearest sites, and usually move a site to a town close by."""
    towns = len(distances)
    opened, nearest = permutation(towns)[:sites], np.zeros(towns, np.int32)
    first, second = np.zeros(towns, np.float32), np.zeros(towns, np.float32)
    for town in range(towns):
        _assign(town, opened, distances, first, second, nearest)
    best = energy = first.astype(np.float64).sum()
    for _ in range(steps):
        temperature *= cooling
        k = randint(sites)
        old, delta = opened[k], np.float32(0)
        new = neighbours[old, randint(neighbours.shape[1])] if random() < 0.8 else randint(towns)
        row = distances[new]
        for town in range(towns):
            delta += (
                min(row[town], second[town] if nearest[town] == k else first[town]) - first[town]
            )
        if accepts(delta, temperature):
            opened[k], energy = new, energy + delta
            best = min(best, energy)
            for town in range(towns):
                if distances[old, town] <= second[town] or row[town] < second[town]:
                    _assign(town, opened, distances, first, second, nearest)
    return best
