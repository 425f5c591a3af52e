import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.problems.binary.cases import KINDS, instance, random_matrix
from tests.problems.fused_checks import after_sweeps, assert_warps_agree, compiled_to_ptx
from torchopt.kernels.launch import map_tensors
from torchopt.runtime.devices import CPU

SCALES = st.sampled_from([1, 100, 10**6, 10**12, 0.1, 1e9])
DENSITIES = st.sampled_from([0.01, 0.05, 1.0])


def sparse_model(size=200, scale=3, density=0.006, device=CPU):
    model = instance("ising", random_matrix(size, scale, density))[0].fused_model(device, False)
    assert model.in_runs
    return model


@given(st.sampled_from(KINDS), st.integers(1, 120), SCALES, DENSITIES)
def test_predicted_changes_are_true_and_fields_never_drift(kind, size, scale, density):
    problem, values = instance(kind, random_matrix(size, scale, density))
    model = problem.fused_model(CPU, exact=True)
    moves, states = map_tensors(torch.Tensor.numpy, model.moves), model.starts(range(1), 0)
    for site in np.random.default_rng(0).integers(size, size=10).tolist():
        before = values(model.decode(states).numpy())
        delta, move = moves.propose(states[0].numpy(), site, 0)
        moves.apply(states[0].numpy(), move)
        change = values(model.decode(states).numpy()) - before
        assert problem.sign * delta == pytest.approx(change[0], rel=0, abs=1e-14 * scale * size**2)
    assert torch.equal(states, model.encode(model.decode(states)))
    assert moves.propose(states[0].numpy(), size, 0)[0] == np.inf


@pytest.mark.parametrize(
    ("weight", "dtype"),
    [
        (2**14 - 2, torch.int16),
        (2**14, torch.int32),
        (2**30 - 4, torch.int32),
        (2**30, torch.int64),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_fields_at_the_edge_of_a_type(weight, dtype, sign):
    problem, values = instance("qubo", sign * np.array([[1, weight], [0, 1]]))
    model, solutions = problem.fused_model(CPU, exact=True), problem.all_solutions()
    states = model.encode(solutions)
    assert states.dtype == dtype
    assert model.energies(states).tolist() == values(solutions.numpy()).tolist()


@pytest.mark.parametrize("density", [0.006, 0.04])
@pytest.mark.parametrize("temperature", [0.0, 3.0, np.inf])
def test_deciding_runs_at_once_gives_the_serial_chain(density, temperature):
    model = sparse_model(600, 1, density)
    assert model.moves.is_sparse == (density == 0.006)  # both kinds of row
    at_once = after_sweeps(model, temperature)
    model.in_runs = False
    assert at_once == after_sweeps(model, temperature)


@pytest.mark.parametrize("rows", ["sparse", "dense"])
def test_a_warp_makes_the_same_chain(rows):
    if rows == "sparse":
        assert_warps_agree(sparse_model(), 3.0)
    else:
        assert_warps_agree(instance("qubo", random_matrix(11, 7))[0].fused_model(CPU, False), 9.0)


@pytest.mark.gpu
@pytest.mark.parametrize("scale", [3, 10**6, 1.0])
@pytest.mark.parametrize("density", [0.006, 0.03, 1.0])
def test_a_gpu_makes_the_same_chain(scale, density):
    problem, _ = instance("ising", random_matrix(600, scale, density))
    cpu, gpu = (problem.fused_model(torch.device(name), False) for name in ("cpu", "cuda:0"))
    assert after_sweeps(cpu, scale) == after_sweeps(gpu, scale)


@pytest.mark.ptx
def test_the_kernels_compile_for_a_gpu():
    assert compiled_to_ptx(sparse_model()) == {"_set_bits", "_add_fields", "metropolis"}
