import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse

from tests.markov.chains import ergodic_chain
from torchopt import InputError
from torchopt.markov import gibbs, inherited_doeblin, metropolis, total_variation

UNIFORM = np.full((3, 3), 1 / 3)


def test_temperatures_make_a_batch_and_a_sparse_selection_stays_sparse(device):
    P, H, T = ergodic_chain(0, 5), [0, 3, 1, 1, 2], [0, 0.5, math.inf]
    batch = metropolis(torch.tensor(P, device=device), H, T)
    assert batch.device.type == device
    for Q, temperature in zip(batch.cpu(), T, strict=True):
        assert_allclose(metropolis(sparse.csr_array(P), H, temperature).toarray(), Q)


def test_at_zero_temperature_no_move_climbs():
    assert_allclose(3 * metropolis(UNIFORM, [0, 0, 1], 0), [[2, 1, 0], [1, 2, 0], [1, 1, 1]])


@pytest.mark.parametrize("T", [0, 1, math.inf])
def test_an_infinite_energy_is_left_and_never_entered(T):
    H = [0, math.inf, math.inf]
    assert gibbs(H, T).tolist() == [1, 0, 0]
    assert_allclose(3 * metropolis(UNIFORM, H, T), [[3, 0, 0], [1, 1, 1], [1, 1, 1]])


def test_a_move_with_no_way_back_is_refused():
    assert metropolis([[0, 1], [0, 1]], [1e6, 0], 1).tolist() == [[1, 0], [0, 1]]


def test_a_periodic_selection_gives_no_doeblin_certificate():
    assert inherited_doeblin([[0, 1], [1, 0]], [0, 1], 1) is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gibbs([0, math.nan], 1), r"H\[1\] is nan"),
        (lambda: gibbs([0, -math.inf], 1), r"H\[1\] is -inf"),
        (lambda: gibbs([math.inf], 1), "every state"),
        (lambda: gibbs([0, 1], [1, -2]), "not -2"),
        (lambda: gibbs([0, 1], math.nan), "not nan"),
        (lambda: gibbs(np.zeros((2, 4)), [1, 2, 3]), "do not broadcast"),
        (lambda: metropolis(UNIFORM, [0, 1], 1), "n energies"),
        (lambda: metropolis(2 * UNIFORM, [0, 1, 2], 1), "row 0 sums to 2"),
        (lambda: metropolis(sparse.eye_array(2), [0, 1], [1, 2]), "one temperature"),
        (lambda: total_variation([1], [0.5, 0.5]), "same states"),
        (lambda: total_variation([[1], [0.5, 0.5]], [1]), "rectangular"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
