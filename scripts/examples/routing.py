"""Route six vans of limited capacity, from one depot to forty customers."""

import torch
from matplotlib.figure import Figure

import torchopt as to
from torchopt.variables import Arrangement

CUSTOMERS, VANS, CAPACITY = 40, 6, 40
source = torch.Generator().manual_seed(0)
places = torch.rand(1 + CUSTOMERS, 2, generator=source, dtype=torch.float64)
demands = torch.randint(1, 10, (1 + CUSTOMERS,), generator=source)
places[0], demands[0] = 0.5, 0
distances = torch.cdist(places, places)


def length(stops):
    """A state lists all the stops in order. Each 0 is a return to the depot."""
    return distances[stops[:, :-1], stops[:, 1:]].sum(1) + distances[0, stops[:, [0, -1]]].sum(1)


def overload(stops):
    vans = (stops == 0).cumsum(1)
    return stops.new_zeros(len(stops), VANS).scatter_add(1, vans, demands[stops]) - CAPACITY


visits = Arrangement([0] * (VANS - 1) + list(range(1, 1 + CUSTOMERS)), near=places)
problem = to.Energy(length, visits, constraints={"capacity": overload})
result = to.anneal(problem, steps=1_000_000, chains=2, seed=0)
print(result)

stops = result.solution
figure = Figure(figsize=(5.5, 5.5), layout="constrained")
axes = figure.add_subplot(title=f"Total length {result.value:.2f}", aspect="equal")
for van in range(VANS):
    route = [0, *stops[(stops == 0).cumsum(0) == van].tolist(), 0]
    axes.plot(*places[route].T, "o-", label=f"Load {demands[route].sum()} of {CAPACITY}")
axes.plot(*places[0], "ks", markersize=10)
figure.legend(loc="outside lower center", ncols=3)
figure.savefig("routing.png", dpi=130)
