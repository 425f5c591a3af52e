"""Random instances, and their values written out from the definitions."""

import numpy as np
from scipy import sparse

import torchopt as to
from tests.problems.fused_checks import search_of

KINDS = ("qubo", "maximised qubo", "ising", "maximised ising", "maxcut")


def model_of(problem, device="cpu", **request):
    return search_of(problem, device, chains=2, **request).stepper.model


def random_matrix(size, scale=9, density=1.0, seed=0):
    """Draw a whole square of integers up to `scale`, or of Gaussians if that is a float."""
    rng, shape = np.random.default_rng(seed), (size, size)
    whole = isinstance(scale, int)
    values = rng.integers(-scale, scale + 1, shape) if whole else scale * rng.normal(size=shape)
    return values * (rng.random(shape) < density)


def instance(kind, matrix):
    """Return the problem, and a function that gives the values of a batch of its solutions."""
    if kind.endswith("ising"):
        h = matrix[0]
        problem = to.Ising(matrix, h, maximize=kind != "ising")
        return problem, lambda s: ((s @ matrix) * s).sum(1) + s @ h
    if kind == "maxcut":
        edges = np.triu(matrix, 1)
        return to.MaxCut(edges + edges.T), lambda x: ((x @ (edges + edges.T)) * (1 - x)).sum(1)
    return to.QUBO(matrix, maximize=kind != "qubo"), lambda x: ((x @ matrix) * x).sum(1)


def optimum(problem, values):
    every = values(problem.all_solutions().numpy())
    return every.max() if problem.maximize else every.min()


def lattice(side, dimensions, weights, seed=0):
    """Return a torus whose edges weigh a random one of `weights`, or a Gaussian if that is None."""
    sites, rng = (
        np.arange(side**dimensions).reshape([side] * dimensions),
        np.random.default_rng(seed),
    )
    ends = np.concatenate([np.roll(sites, 1, axis).ravel() for axis in range(dimensions)])
    values = rng.normal(size=len(ends)) if weights is None else rng.choice(weights, len(ends))
    return sparse.csr_array((values, (np.tile(sites.ravel(), dimensions), ends)))
