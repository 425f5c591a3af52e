"""The work on which devices are compared. Every input is generated, unless a folder is given.

A case is called with a device and the `Settings`, and returns its result in words.
"""

import math
import statistics
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from energies import problems

import torchopt as to


class Settings(NamedTuple):
    seconds: float = 3.0
    data: Path | None = None  # the folder of public instances
    is_small: bool = False  # small inputs suit the simulated GPU

    def size(self, usual, small):
        return small if self.is_small else usual

    def public(self, name):
        """Return the path of a public instance, or None if a generated one must stand for it."""
        return None if self.is_small or not self.data else self.data / name


def tour(settings):
    """Return usa13509, or as many cities in clusters."""
    if path := settings.public("tsplib/usa13509.tsp"):
        return to.TSP.read(path)
    source, size = np.random.default_rng(0), settings.size(13_509, 60)
    towns = source.choice(source.random((size // 50, 2)), size)
    return to.TSP((500_000 * source.normal(towns, 0.03)).round(), metric="euc_2d")


def small_tour(settings):
    """Return pr1002, or as many cities in a square."""
    if path := settings.public("tsplib/pr1002.tsp"):
        return to.TSP.read(path)
    points = np.random.default_rng(0).integers(12_000, size=(settings.size(1002, 60), 2))
    return to.TSP(points, metric="euc_2d")


def spin_glass(settings):
    """Return G81, or another torus of its size with weights of ±1."""
    if path := settings.public("gset/G81.txt"):
        return to.MaxCut.read(path)
    sites = np.arange(settings.size(20_000, 200)).reshape(settings.size(100, 10), -1)
    ends = np.tile(sites.ravel(), 2), np.append(np.roll(sites, 1, 0), np.roll(sites, 1, 1))
    edges = scipy.sparse.coo_array((np.random.default_rng(0).choice([-1, 1], len(ends[0])), ends))
    return to.MaxCut(edges + edges.T)


def dense_qubo(settings):
    size = settings.size(2000, 30)
    return to.QUBO(np.triu(np.random.default_rng(0).integers(-100, 101, (size, size))))


def assignment(settings):
    size = settings.size(50, 8)
    flows, distances = np.triu(np.random.default_rng(0).integers(100, size=(2, size, size)), 1)
    return to.QAP(flows + flows.T, distances + distances.T)


def colouring(settings):
    size = settings.size(250, 20)
    edges = np.triu(np.random.default_rng(0).random((size, size)) < 0.5, 1).nonzero()
    return problems.module("colouring").model(*edges, size, settings.size(28, 4))


def max_sat(settings):
    module = problems.module("max_sat")
    return module.model(*module.instance(None, str(settings.size(2000, 30))))


def network(settings):
    """Return an energy that does not compile: a dense neural network of 200 bits."""
    torch.manual_seed(0)
    width = settings.size(1024, 64)
    sizes = (200, width), (width, width), (width, 1)
    layers = [part for size in sizes for part in (torch.nn.Tanh(), torch.nn.Linear(*size))]
    bits = to.proposals.random_bits(200, torch.float32)
    return to.Energy(torch.nn.Sequential(*layers), to.proposals.Flip(), bits)


def rastrigin(settings):
    """Return a continuous function that costs next to nothing."""
    return to.Continuous(
        lambda x: (x * x - 10 * (2 * math.pi * x).cos() + 10).sum(1),
        [(-4, 6)] * settings.size(30, 3),
    )


def mixture_fit(settings):
    """Return a costly continuous function: the misfit of eight peaks to 200,000 samples."""

    def curve(parameters, times):
        centres, widths, heights = parameters[:, :, None].chunk(3, 1)
        return (heights * (-(((times - centres) / (0.1 * widths)) ** 2)).exp()).sum(1)

    def misfit(parameters, times, seen):
        return (curve(parameters, times) - seen).square().mean(1)

    times = torch.linspace(0, 1, settings.size(200_000, 50))
    truth = 0.1 + 0.9 * torch.rand(1, 24, generator=torch.Generator().manual_seed(0))
    return to.Continuous(misfit, [(0.1, 1.0)] * 24, args=(times, curve(truth, times)))


def annealed(make, device, settings, **options):
    problem = make(settings)
    result = to.anneal(
        problem, seconds=settings.seconds, seed=0, device=device, progress=False, **options
    )
    value = f"{result.value:.8g}" if result.feasible else "infeasible"
    rate = f"{result.evaluations / result.seconds:.1e} evaluations a second"
    return f"{value} in {result.seconds:.1f} s, {rate}, {result.chains} chains on {result.device}"


def asked(observations, device, settings):
    def waves(**point):
        return sum(math.sin(5 * x) for x in point.values())

    space, times = dict.fromkeys("abcdef", (0, 1)), []
    rows = np.random.default_rng(0).random((settings.size(observations, 15), len(space)))
    optimizer = to.BayesOptimizer(space, budget=len(rows) + 30, seed=0, device=device)
    points = [dict(zip(space, row, strict=True)) for row in rows]
    optimizer.tell_table(point | {"value": waves(**point)} for point in points)
    for _ in range(settings.size(3, 1)):
        started = time.perf_counter()
        optimizer.run(waves, 1, progress=False)
        times.append(time.perf_counter() - started)
    used = optimizer.model.train_targets.device
    return f"{statistics.median(times):.2f} s an ask, on {used}"


def studied(device, settings):
    """Run ever larger two-step studies, until one takes a quarter of the budget."""
    criterion = to.studies.Criterion("two_step_ei", last_step_ei=False)
    paths, budget = to.studies.Paths("matern52", 1, settings.size(256, 16), 0.05), 10
    replicates = settings.size(256, 2)
    while True:
        started = time.perf_counter()
        study = to.studies.Study([criterion], replicates, budget, paths=paths)
        to.studies.run_study(study, device=device, progress=False)
        if (seconds := time.perf_counter() - started) > settings.seconds / 4:
            return f"{replicates * (budget - 1) / seconds:,.0f} decisions a second"
        replicates *= 4


# Each of these is a call at its default settings.
DEFAULTS = {
    "tour": partial(annealed, tour),
    "spin_glass": partial(annealed, spin_glass),
    "colouring": partial(annealed, colouring),
    "study": studied,
    "rastrigin": partial(annealed, rastrigin),
    "ask_30": partial(asked, 30),
    "max_sat": partial(annealed, max_sat),
    "mixture_fit": partial(annealed, mixture_fit),
    "ask_1000": partial(asked, 1000),
    "assignment": partial(annealed, assignment),
    "dense_qubo": partial(annealed, dense_qubo),
    "network": partial(annealed, network),
}
# Each of these spends nearly all its time in one kernel.
PLAIN = {
    "plain_tour": partial(annealed, small_tour, strategy="independent"),
    "plain_spin_glass": partial(annealed, spin_glass, strategy="independent"),
}
CASES = DEFAULTS | PLAIN
