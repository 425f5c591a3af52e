"""Terms of pairs get loops that can be vectorised, however they are written."""

import itertools
import math

import numpy as np
import pytest
import torch

from tests.compiler.following import KINDS, SHORT, Follower
from torchopt.compiler import changes
from torchopt.compiler.routines import inline_exp
from torchopt.compiler.workspace import DONE
from torchopt.kernels.jit import kernel

POINTS = 36
SITES = 3 * POINTS
A, B = torch.triu_indices(POINTS, POINTS, 1)
VALUES = torch.rand(50, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
WEIGHTS = VALUES[:POINTS, None] + VALUES[-POINTS:] ** 2

LAYOUTS = {
    "rows": lambda x: x.view(-1, POINTS, 3),
    "columns": lambda x: x.view(-1, 3, POINTS).mT,
    "on a sphere": lambda x: (p := x.view(-1, POINTS, 3)) / p.norm(dim=2, keepdim=True),
    "along a chain": lambda x: x.view(-1, POINTS, 3).cumsum(1),
}


def squares(p):
    return (p[:, :, None] - p[:, None]).square().sum(3)


ENERGIES = {
    "listed pairs": lambda p: (1 / (0.1 + (p[:, A] - p[:, B]).norm(dim=2))).sum(1),
    "a triangle": lambda p: (WEIGHTS - torch.cdist(p, p)).relu().triu(1).sum((1, 2)),
    "a whole matrix": lambda p: (WEIGHTS * (-squares(p)).exp()).sum((1, 2)),
    "a sum for each point": lambda p: (WEIGHTS / (1 + squares(p))).sum(2).square().sum(1),
    "two sets": lambda p: torch.cdist(p[:, :16], p[:, 16:]).sum(1).square().sum(1),
    "a shared radius": lambda p: (p[:, :1, 2] - (p[:, A, :2] - p[:, B, :2]).norm(dim=2)).relu(),
}


def follower(*functions, **options):
    return Follower(functions, SITES, VALUES.tolist(), dtype=torch.float64, **options)


@pytest.mark.parametrize(
    ("layout", "energy", "kinds"),
    [
        (*names, kinds)
        for names, kinds in zip(
            itertools.product(LAYOUTS, ENERGIES), itertools.cycle([*KINDS, "two sites"])
        )
    ],
)
def test_terms_of_pairs_change_as_they_do_in_pytorch(layout, energy, kinds):
    follower(lambda x: ENERGIES[energy](LAYOUTS[layout](x)), kinds=KINDS[kinds]).follow(6)


@pytest.mark.parametrize("energy", ENERGIES)
@pytest.mark.parametrize("sites", [(30, 32), (31, 77)], ids=["one point", "two points"])
def test_a_term_that_reads_both_sites_of_a_move_counts_once(energy, sites):
    chain = follower(lambda x: x.sum(1), lambda x: ENERGIES[energy](LAYOUTS["rows"](x)))
    chain.listed = None, None
    chain.draw = lambda: changes.set_two(sites[0], 0.25, sites[1], 0.75)
    assert chain.step() == DONE


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("energy", ["listed pairs", "a whole matrix", "a sum for each point"])
def test_the_cells_of_pairs_are_found_from_the_loops_index(layout, energy):
    program = follower(lambda x: ENERGIES[energy](LAYOUTS[layout](x)), kinds=SHORT).program
    assert len(program.ints) < 6 * len(A) + 8 * SITES  # less than listing them once


def test_the_inline_exponential_is_the_librarys_to_a_few_places():
    @kernel
    def apply(values):
        for k in range(len(values)):
            values[k] = inline_exp(values[k])

    ends = [0.0, 709.7, 709.8, -745.2, -750.0, 1e300, -1e300, math.inf, -math.inf, math.nan]
    given = np.r_[np.linspace(-745, 709, 9999), np.geomspace(1e-20, 2, 999), ends]
    apply(found := given.copy())
    expected = torch.from_numpy(given).exp()
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=1e-323)
    assert found[-len(ends)] == 1
