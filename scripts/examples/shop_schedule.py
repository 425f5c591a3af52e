"""Give twenty jobs a machine each and an order, with a plain Python loop as the objective."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import torchopt as to
from torchopt.variables import Labels, Permutation

JOBS, MACHINES = 20, 4
source = np.random.default_rng(0)
times, releases = source.integers(10, 99, (JOBS, MACHINES)), source.integers(0, 120, JOBS)


def finishes(order, machine, times, releases):
    """Return when each job ends, if each machine takes its jobs in the given order."""
    free, ends = np.zeros(times.shape[1]), np.zeros(len(order))
    for job in order:
        start = max(free[machine[job]], releases[job])
        ends[job] = free[machine[job]] = start + times[job, machine[job]]
    return ends


def mean_wait(order, machine, times, releases):
    return (finishes(order, machine, times, releases) - releases).mean()


variables = {"order": Permutation(JOBS), "machine": Labels(JOBS, MACHINES)}
problem = to.Energy(mean_wait, variables, batched=False, args=(times, releases))
result = to.anneal(problem, steps=300_000, chains=2, seed=0)
print(result)

order, machine = (result.solution[name].numpy() for name in variables)
lengths, ends = times[range(JOBS), machine], finishes(order, machine, times, releases)
figure = Figure(figsize=(9, 3), layout="constrained")
title = f"A job is done {result.value:.1f} after its release, on average"
axes = figure.add_subplot(xlabel="Time", ylabel="Machine", title=title, yticks=range(MACHINES))
bars = axes.barh(machine, lengths, left=ends - lengths, color=colormaps["tab20"].colors)
axes.bar_label(bars, range(JOBS), label_type="center")
figure.savefig("shop_schedule.png", dpi=130)
