"""The order of twenty jobs through five machines, from a plain Python loop."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import torchopt as to

JOBS, MACHINES = 20, 5
times = np.random.default_rng(0).integers(1, 99, (JOBS, MACHINES))


def finishes(order, times):
    """When each job in the order leaves each machine, after a first row and column of zeros."""
    ends = np.zeros((len(order) + 1, times.shape[1] + 1))
    for k, job in enumerate(order):
        for m in range(times.shape[1]):
            ends[k + 1, m + 1] = max(ends[k, m + 1], ends[k + 1, m]) + times[job, m]
    return ends


def makespan(order, times):
    return finishes(order, times)[-1, -1]


start = to.proposals.random_permutations(JOBS)
problem = to.Energy(makespan, to.proposals.Insert(), start, batched=False, args=(times,))
result = to.anneal(problem, steps=300_000, chains=2, seed=0)
print(result)

order = result.solution.numpy()
figure = Figure(figsize=(9, 3), layout="constrained")
axes = figure.add_subplot(xlabel="Time", ylabel="Machine", title=f"Makespan {result.value:.0f}")
for job, ends in zip(order, finishes(order, times)[1:, 1:], strict=True):
    axes.barh(range(MACHINES), times[job], left=ends - times[job], color=colormaps["tab20"](job))
axes.invert_yaxis()
figure.savefig("shop_schedule.png", dpi=130)
