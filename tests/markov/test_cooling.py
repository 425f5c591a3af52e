import math

import numpy as np
import pytest
import torch
from hypothesis import given
from numpy.testing import assert_allclose

from tests.markov.chains import ergodic_chain, line_selection, seeds
from torchopt import InputError
from torchopt.annealing.schedules import Geometric, Linear, Logarithmic
from torchopt.markov import annealing_law, cooling, metropolis


@given(seeds)
def test_the_law_is_the_product_of_each_steps_matrix(seed):
    rng = np.random.default_rng(seed)
    P, H, temperatures = ergodic_chain(seed, 5), rng.integers(3, size=5), rng.random(7)
    laws = [np.eye(5)[2]]
    for T in temperatures:
        laws.append(laws[-1] @ metropolis(P, H, T).numpy())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cooling, "RATES_AT_ONCE", 50)
        run = annealing_law(P, H, temperatures, initial=2)
    assert_allclose(run.law, laws[-1])
    assert_allclose(run.mean_energy, np.dot(laws, H))
    assert_allclose(run.mass_on_minimisers, np.dot(laws, H.min() == H))


@pytest.mark.parametrize(
    ("schedule", "temperatures"),
    [
        (Geometric(4, 1), [4, 2, 1]),
        (Logarithmic(5), 5 / np.log([2, 3, 4])),
        (lambda progress: 1 - progress, [1, 0.5, 0]),
        (0.7, [0.7] * 3),
    ],
)
def test_the_annealing_law_takes_any_schedule_of_anneal(schedule, temperatures, device):
    run = annealing_law(line_selection(2), torch.tensor([0, 1], device=device), schedule, 3)
    assert_allclose(run.temperatures.cpu(), temperatures)
    assert_allclose(run.law.cpu(), annealing_law(line_selection(2), [0, 1], temperatures).law)


@given(seeds)
def test_logarithmic_cooling_reaches_the_minimisers_only_if_c_is_large_enough(seed):
    """A trap of depth 1: by Hajek's theorem, c must be at least that."""
    rng = np.random.default_rng(seed)
    H = [0, 1, -rng.uniform(1, 3)]

    def mass(c):
        return annealing_law(line_selection(3), H, Logarithmic(c), 1000, 0).mass_on_minimisers

    slow, quenched = mass(rng.uniform(1.2, 1.5)), mass(rng.uniform(0.1, 0.3))
    assert slow[10] < slow[100] < slow[1000]
    assert slow[1000] > 0.95
    assert quenched[1000] < 0.1
    assert quenched[1000] - quenched[100] < 1e-4


def test_an_infinite_energy_counts_only_while_it_has_mass():
    run = annealing_law([[0, 1], [1, 0]], [3, math.inf], [1, 1])
    assert run.mean_energy.tolist() == [math.inf, 3, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((Linear(), 5), "needs its temperatures"), ((1.0,), "steps"), (([1, 2], 3), "a step")],
)
def test_an_incomplete_schedule_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        annealing_law(line_selection(2), [0, 1], *arguments)
