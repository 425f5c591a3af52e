import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchopt as to
from tests.problems.binary.cases import random_matrix
from tests.problems.fused_checks import after_sweeps, assert_warps_agree, compiled_to_ptx
from torchopt.kernels.launch import map_tensors
from torchopt.runtime.devices import CPU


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
    model = problem.fused_model(CPU, exact=True)
    moves, states = map_tensors(torch.Tensor.numpy, model.moves), model.starts(range(1), 0)
    for r, s in np.random.default_rng(0).integers(size, size=(8, 2)).tolist():
        before = problem.evaluate(model.decode(states))
        delta, move = moves.propose(states[0].numpy(), r * size + s, 0)
        if r == s:
            assert delta == np.inf
            continue
        moves.apply(states[0].numpy(), move)
        change = problem.evaluate(model.decode(states)) - before
        assert delta == pytest.approx(change, rel=0, abs=1e-12)
    torch.testing.assert_close(states, model.encode(model.decode(states)))


def test_a_sweep_tries_each_pair_once():
    pairs = random_problem(4).fused_model(CPU, exact=False).moves.pairs
    assert pairs.tolist() == [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]]


def test_a_warp_makes_the_same_chain():
    assert_warps_agree(random_problem(9).fused_model(CPU, False), 100.0)


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "scale"), [(9, 9), (40, 10**6), (150, 9)])
def test_a_gpu_makes_the_same_chain(size, scale):
    problem = random_problem(size, scale)
    cpu, gpu = (problem.fused_model(torch.device(name), False) for name in ("cpu", "cuda:0"))
    assert after_sweeps(cpu, cpu.hot) == after_sweeps(gpu, cpu.hot)


@pytest.mark.ptx
def test_the_kernels_compile_for_a_gpu():
    assert compiled_to_ptx(random_problem(9).fused_model(CPU, False)) == {"metropolis"}
