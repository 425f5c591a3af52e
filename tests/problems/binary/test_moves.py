import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchopt as to
from tests.problems.binary.cases import KINDS, instance, model_of, random_matrix
from tests.problems.fused_checks import after_sweeps, assert_devices_agree
from torchopt.kernels.jobs import map_tensors

SCALES = st.sampled_from([1, 100, 10**6, 10**12, 0.1, 1e9])
DENSITIES = st.sampled_from([0.01, 0.05, 1.0])


@given(st.sampled_from(KINDS), st.integers(1, 120), SCALES, DENSITIES)
def test_predicted_changes_are_true_and_fields_never_drift(kind, size, scale, density):
    problem, values = instance(kind, random_matrix(size, scale, density))
    model = model_of(problem, exact=True)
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
def test_fields_at_the_limit_of_their_integer_type_do_not_overflow(weight, dtype, sign):
    problem, values = instance("qubo", sign * np.array([[1, weight], [0, 1]]))
    model, solutions = model_of(problem, exact=True), problem.all_solutions()
    states = model.encode(solutions)
    assert states.dtype == dtype
    assert model.energies(states).tolist() == values(solutions.numpy()).tolist()


@pytest.mark.parametrize("density", [0.006, 0.04])
@pytest.mark.parametrize("temperature", [0.0, 3.0, np.inf])
def test_deciding_runs_at_once_gives_the_serial_chain(density, temperature):
    model = model_of(instance("ising", random_matrix(600, 1, density))[0])
    assert model.in_runs
    assert model.moves.is_sparse == (density == 0.006)  # both kinds of row
    at_once = after_sweeps(model, temperature)
    model.in_runs = False
    assert at_once == after_sweeps(model, temperature)


@pytest.mark.parametrize(("weight", "dtype"), [(2**24 - 2, torch.float32), (2**24, torch.float64)])
def test_float32_is_used_only_where_it_is_exact(weight, dtype):
    model = model_of(to.QUBO([[1, weight], [0, 1]]), exact=True)
    moves, state = map_tensors(torch.Tensor.numpy, model.moves), model.encode(torch.ones(1, 2))
    assert model.moves.units.dtype == dtype
    assert int(moves.propose(state[0].numpy(), 0, 0)[0]) == -weight - 1


@pytest.mark.gpu
def test_a_gpu_makes_the_same_chain_on_dense_floats():
    assert_devices_agree(instance("ising", random_matrix(40, 1.0))[0], 3.0, 20)


@pytest.mark.gpu
def test_a_gpu_makes_the_same_cuts_with_few_registers_and_no_float64():
    from tests.simulator.cubin import resources_of

    problem, _ = instance("maxcut", random_matrix(300, 1, 0.03))
    used = resources_of("metropolis", lambda: assert_devices_agree(problem, 1.0, 10))
    assert used.registers <= 64
    assert used.stack_bytes == used.hot_float64 == 0
