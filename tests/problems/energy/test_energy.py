import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import torchopt as to
from tests.annealing.tensor.examples import advance, couplings, open_chains, spin_glass
from torchopt.problems.proposals import Flip, Move, Relabel, random_bits, random_categories
from torchopt.variables import Bits

QUICK = {"steps": 100, "chains": 32, "seed": 0, "engine": "tensor"}


def ones(bits):
    return bits.sum(1)


@pytest.mark.parametrize("budget", [{"steps": 3}, {"seconds": 0.05}])
def test_huge_states_are_only_ever_made_two_at_a_time(budget):
    counts = set()

    def energy(bits):
        counts.add(len(bits))
        return ones(bits)

    def initial(chains, generator):
        counts.add(chains)
        return random_bits(2**20, torch.int8)(chains, generator)

    to.anneal(to.Energy(energy, Flip(), initial), device="cpu", engine="tensor", **budget)
    assert max(counts) == 2


def test_a_spin_glass_reaches_its_ground_state(device):
    ising = to.Ising(couplings(10))
    ground = min(ising.evaluate(spins) for spins in ising.all_solutions()[:512])
    result = to.anneal(spin_glass(10, device), device=device, **QUICK)
    assert result.value == pytest.approx(ground)
    assert result.value == result.problem.evaluate(result.solution.tolist())


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_states_may_have_any_shape_and_dtype(shape, dtype, device):
    def coins(chains, source):
        return (torch.rand(chains, *shape, generator=source) < 0.5).to(dtype)

    problem = to.Energy(
        lambda states: (states == 0).reshape(len(states), -1).sum(1),
        lambda states, source: coins(len(states), source),
        coins,
    )
    result = to.anneal(problem, device=device, **QUICK)
    assert result.value == 0
    assert result.solution.equal(torch.ones(shape, dtype=dtype))


def test_functions_that_edit_or_keep_their_tensors_corrupt_nothing():
    start = torch.zeros(1, 6)

    def energy(x):
        x -= 1
        return x.abs_().sum(1)

    def propose(x, source):
        x[torch.arange(len(x)), torch.randint(6, (len(x),), generator=source)] += 1
        return x.remainder_(3)

    problem = to.Energy(energy, propose, lambda chains, _: start.expand(chains, 6))
    result = to.anneal(problem, device="cpu", **QUICK)
    assert result.solution.tolist() == [1] * 6
    assert result.values.equal((result.solutions - 1).abs().sum(1).double())
    assert not start.any()


@pytest.mark.parametrize(
    "form", [lambda v: v[:, None], np.asarray, torch.Tensor.tolist, torch.Tensor.half]
)
def test_values_may_come_in_any_plain_form(form):
    problem = to.Energy(lambda x: form(x.sum(1)), Flip(), random_bits(5))
    assert to.anneal(problem, device="cpu", **QUICK).value == 0


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"energy": lambda x: x.sum()}, r"expected the shape \[13\], not \[\]"),
        ({"energy": lambda x: x.sum(0)}, r"expected the shape \[13\], not \[4\]"),
        ({"energy": lambda x: x}, r"not \[13, 4\]"),
        ({"energy": lambda x: None}, "tensor of numbers, not NoneType"),
        ({"energy": lambda x: 1j * x.sum(1)}, "real values"),
        ({"energy": 3}, "energy must be a function"),
        ({"propose": Flip}, "make an instance"),
        ({"propose": lambda x, _: None}, "it gave a NoneType"),
        ({"propose": lambda x, _: (x, x[:, 0])}, "proposals.Move of them; it gave a tuple"),
        ({"propose": lambda x, _: x[:1]}, r"it gave a torch.int64 tensor of shape \[1, 4\]"),
        ({"propose": lambda x, _: x + 0.5}, "it gave a torch.float32"),
        ({"propose": lambda x, _: Move(x, log_ratio=x)}, "log_ratio must give one value a chain"),
        ({"propose": lambda x, _: Move(1 - x, delta=x.sum(1))}, "gave a delta of"),
        ({"initial": lambda chains, _: torch.zeros(4)}, r"tensor of shape \[2, ...\]"),
    ],
)
def test_a_faulty_function_is_named(changed, message):
    parts = {"energy": ones, "propose": Flip(), "initial": random_bits(4)} | changed
    with pytest.raises(to.InputError, match=message):
        to.anneal(to.Energy(**parts), **QUICK)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("schedule", [None, math.inf])
def test_forbidden_states_are_refused_and_counted(bad, schedule, device):
    def energy(x):
        return x.sum(1).double().where(x[:, 0] == 1, bad)

    problem = to.Energy(energy, Flip(), random_bits(4))
    result = to.anneal(problem, schedule=schedule, device=device, **QUICK)
    assert result.solution.tolist() == [1, 0, 0, 0]
    assert result.values.isfinite().all()
    expected = 100 * 32 / 5  # one move in five, and a few more while the starts wander out
    assert abs(result.details["invalid_states"] - expected) < 64 + 5 * math.sqrt(expected)


@pytest.mark.parametrize("strategy", ["independent", "tempering", "population"])
def test_no_finite_state_is_an_error_and_a_flat_energy_is_not(strategy):
    def constant(value):
        return to.Energy(lambda x: torch.full((len(x),), value), Flip(), random_bits(4))

    with pytest.raises(to.InputError, match="no finite value"):
        to.anneal(constant(math.nan), strategy=strategy, **QUICK)
    result = to.anneal(constant(7.0), strategy=strategy, seconds=0.05, engine="tensor")
    assert result.value == 7
    assert np.isfinite(result.history.temperature[1:]).all()


def test_a_good_start_is_never_lost_and_a_wrong_one_is_refused():
    needle = to.Energy(lambda x: ones(x).where(ones(x) < 30, -1), Flip(), random_bits(30))
    assert to.anneal(needle, initial=[1] * 30, **QUICK).value == -1
    assert to.anneal(needle, initial=np.ones((2, 30)), steps=0, engine="tensor").value == -1
    for given, message in [
        ([1] * 29, r"the shape \[30\]"),
        ([0.5] * 30, "values that torch.int64"),
    ]:
        with pytest.raises(to.InputError, match=message):
            to.anneal(needle, initial=given, steps=1)


def test_temperatures_come_from_the_start_if_only_its_region_is_allowed():
    def energy(x):
        return (1e6 * ones(x)).where(ones(x) < 4, math.inf)

    result = to.anneal(to.Energy(energy, Flip(), random_bits(60)), initial=[0] * 60, **QUICK)
    assert result.schedule.start > 1e4


def test_a_cheap_difference_spares_the_energy():
    calls = []

    def energy(x):
        calls.append(len(x))
        return x.square().sum(1)

    def propose(x, source):
        new = Relabel(5)(x, source)
        return Move(new, delta=(new.square() - x.square()).sum(1))

    cheap = to.Energy(energy, propose, random_categories(12, 5))
    plain = to.Energy(
        lambda x: x.square().sum(1), lambda x, g: Relabel(5)(x, g), random_categories(12, 5)
    )
    options = {
        "steps": 600,
        "chains": 8,
        "seed": 0,
        "schedule": 2.0,
        "device": "cpu",
        "engine": "tensor",
    }
    assert to.anneal(cheap, **options).solutions.equal(to.anneal(plain, **options).solutions)
    assert len(calls) < 30


@pytest.mark.parametrize("corrected", [True, False])
def test_hastings_correction_restores_the_gibbs_measure(corrected, device):
    def propose(x, source):  # round a ring of five, up three times in four
        up = torch.rand(len(x), generator=source) < 0.75
        log_ratio = math.log(3) * (1 - 2.0 * up) if corrected else None
        return Move((x + 2 * up - 1) % 5, log_ratio)

    problem = to.Energy(lambda x: 0.5 * x, propose, lambda chains, _: torch.zeros(chains).long())
    engine, population = open_chains(problem, 4000, device, exact=True)
    advance(engine, population, 120)
    gibbs = (-0.5 * torch.arange(5.0).double()).softmax(0)
    assert (chisquare(population.states.cpu().bincount(), 4000 * gibbs).pvalue > 1e-3) == corrected


def test_exact_moves_gain_a_null_move():
    problem = to.Energy(lambda x: 0 * x, lambda x, _: 1 - x, lambda chains, _: torch.zeros(chains))
    engine, population = open_chains(problem, 2500, exact=True)
    advance(engine, population, 80)
    assert population.states.mean() == pytest.approx(0.5, abs=4 * 0.5 / 50)


@pytest.mark.parametrize("bad", [math.inf, -math.inf])
@pytest.mark.parametrize("maximize", [False, True])
def test_neither_infinity_is_ever_the_best(bad, maximize):
    def value(bits):
        total = (bits * torch.arange(1.0, 7.0)).sum(1)
        return total.where((total >= 3) & (total <= 8), bad)

    result = to.anneal(to.Energy(value, Bits(6), maximize=maximize), **QUICK)
    assert result.value == (8 if maximize else 3)


@pytest.mark.parametrize("moves", [(Bits(60),), (Flip(), random_bits(60))])
def test_chains_start_from_an_allowed_extreme_if_random_starts_are_forbidden(moves):
    problem = to.Energy(lambda x: torch.where(ones(x) <= 3, -ones(x), math.inf), *moves)
    assert to.anneal(problem, **QUICK).value == -3


def test_with_no_allowed_state_in_reach_the_error_names_the_remedies():
    problem = to.Energy(lambda x: torch.where(ones(x) == 3, 0, math.inf), Bits(60))
    with pytest.raises(to.InputError, match=r"constraints=.*initial="):
        to.anneal(problem, **QUICK)
