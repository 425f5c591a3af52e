import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchopt as to
from tests.problems.binary.cases import model_of, random_matrix
from tests.problems.fused_checks import assert_devices_agree
from torchopt.kernels.jobs import map_tensors


def random_problem(size, scale=9, symmetric=(False, False)):
    matrices = random_matrix(size, scale, 0.7, seed=1), random_matrix(size, scale, seed=2)
    return to.QAP(*(m + m.T if both else m for m, both in zip(matrices, symmetric, strict=True)))


@given(
    st.integers(1, 18),
    st.sampled_from([9, 4000, 12000, 10**6, 1.0]),  # on both sides of int32's limit
    st.tuples(st.booleans(), st.booleans()),
)
def test_predicted_changes_are_true(size, scale, symmetric):
    problem = random_problem(size, scale, symmetric)
    model = model_of(problem, exact=True)
    moves, states = map_tensors(torch.Tensor.numpy, model.moves), model.starts(range(1), 0)
    for r, s in np.random.default_rng(0).integers(size, size=(8, 2)).tolist():
        before = problem.evaluate(model.decode(states))
        delta, move = moves.propose(states[0].numpy(), r * size + s, 0)
        moves.apply(states[0].numpy(), move)
        change = problem.evaluate(model.decode(states)) - before
        assert delta == pytest.approx(change, rel=0, abs=1e-12)
    torch.testing.assert_close(states, model.encode(model.decode(states)))


def test_a_sweep_tries_each_pair_once():
    pairs = model_of(random_problem(4)).moves.pairs
    assert pairs.view(-1, 2).tolist() == [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]


@pytest.mark.gpu
def test_a_gpu_makes_the_same_chain_with_no_float64():
    from tests.simulator.cubin import resources_of

    problem = random_problem(35, 4000)  # its differences pass 2**24
    used = resources_of("metropolis", lambda: assert_devices_agree(problem, 1e7, 2))
    assert used.registers <= 96
    assert used.stack_bytes <= 16
    assert used.hot_float64 == 0
