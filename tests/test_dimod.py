import time
import unittest

import numpy as np
import pytest
from scipy import sparse

from tests.problems.binary.families import FAMILIES, drawn

dimod = pytest.importorskip("dimod")

from dimod.testing import assert_sampler_api, load_sampler_bqm_tests  # noqa: E402

from torchopt import QUBO, InputError, anneal  # noqa: E402
from torchopt.annealing.steppers.fused.stepper import FusedStepper  # noqa: E402
from torchopt.dimod import SimulatedAnnealingSampler  # noqa: E402

sampler = SimulatedAnnealingSampler("cpu")


@load_sampler_bqm_tests(SimulatedAnnealingSampler)
class TestDimodsOwnChecks(unittest.TestCase):
    def test_api(self):
        assert_sampler_api(sampler)
        asked = {"num_reads", "num_sweeps", "beta_range", "initial_states", "seed"}
        assert asked <= sampler.parameters.keys()


def random_model(vartype="SPIN", labels=("z", 3, ("a", 1), 0, "b", 2.5, 1, "y")):
    """Its labels are in no order, and cannot be sorted."""
    rng = np.random.default_rng(0)
    couplings = {(u, v): rng.normal() for k, u in enumerate(labels) for v in labels[:k]}
    return dimod.BQM({u: rng.normal() for u in labels}, couplings, 1.5, vartype)


@pytest.mark.real_gpu("too many steps to simulate")
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_reads_reach_the_ground_state(vartype, device):
    model = random_model(vartype)
    found = SimulatedAnnealingSampler(device).sample(model, num_reads=20, seed=0)
    exact = dimod.ExactSolver().sample(model).first
    assert len(found) == 20
    assert found.first.sample == exact.sample
    assert np.isclose(found.record.energy, exact.energy).mean() > 0.7


def test_a_default_read_ends_frozen():
    found = sampler.sample_ising({"a": 1, "b": -1}, {}, num_reads=200, num_sweeps=10, seed=0)
    assert (found.record.energy == -2).all()


@pytest.mark.parametrize("randomize_order", [False, True])
def test_a_constant_beta_gives_boltzmann_samples(randomize_order):
    model, reads = random_model(labels="abc"), 4000
    options = {"num_sweeps": 100, "randomize_order": randomize_order, "seed": 1}
    found = sampler.sample(model, num_reads=reads, beta_range=(0.7, 0.7), **options)
    energies = dimod.ExactSolver().sample(model).record.energy
    law = np.exp(-0.7 * energies) / np.exp(-0.7 * energies).sum()
    shares = np.isclose(found.record.energy[:, None], energies).mean(0)
    assert (np.abs(shares - law) < 4 * np.sqrt(law / reads)).all()
    assert found.info["beta_range"] == [0.7, 0.7]


def test_a_seed_repeats_the_reads_and_leaves_numpy_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (
        sampler.sample(random_model(), num_reads=9, num_sweeps=2, seed=seed) for seed in (5, 5, 6)
    )
    assert first == again != other
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.parametrize(("generator", "copies"), [("tile", 5), ("random", 1)])
def test_initial_states_are_matched_by_label_and_vartype(generator, copies):
    model = dimod.BQM(dict.fromkeys(range(40, 0, -1), 1), {}, 0, "SPIN")
    bits = {label: int(label % 3 == 0) for label in range(1, 41)}
    options = {"initial_states": bits, "initial_states_generator": generator, "seed": 0}
    found = sampler.sample(model, num_reads=5, num_sweeps=0, **options)
    spins = {label: 2 * bit - 1 for label, bit in bits.items()}
    assert [dict(read) == spins for read in found.samples(sorted_by=None)].count(True) == copies


def test_the_three_ways_to_give_a_schedule_agree():
    options = {"num_reads": 8, "num_sweeps_per_beta": 2, "seed": 0}
    model = random_model()
    listed = sampler.sample(model, beta_schedule=[0.1, 0.2], beta_schedule_type="custom", **options)
    for shape in ("linear", "geometric"):
        ranged = {"beta_range": np.array([0.1, 0.2]), "beta_schedule_type": shape}
        found = sampler.sample(model, num_sweeps=4, **ranged, **options)
        assert found.record.sample.tolist() == listed.record.sample.tolist()


def test_reads_of_a_penalty_qubo_are_valid():
    size, rng = 10, np.random.default_rng(0)
    eye, ones = np.eye(size), np.ones((size, size))
    Q = np.kron(rng.random((size, size)) * (1 - eye), np.roll(eye, 1, 1))
    Q += 10 * (np.kron(eye, ones) + np.kron(ones, eye) - 4 * np.eye(size**2))
    found = sampler.sample(dimod.BQM(Q, "BINARY"), num_reads=100, seed=0)
    grids = found.record.sample[:, np.argsort(list(found.variables))].reshape(-1, size, size)
    assert (grids.sum(1) == 1).all()
    assert (grids.sum(2) == 1).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_default_reads_match_brute_force(family):
    for seed in range(5):
        problem, best = drawn(family, seed)
        form = problem.form()
        model = dimod.BQM(form.linear, sparse.triu(form.couplings).toarray(), form.offset, "BINARY")
        read = SimulatedAnnealingSampler("cpu").sample(model, num_reads=20, seed=0).first.sample
        solution = {variable: 1 if bit else problem.low for variable, bit in read.items()}
        assert problem.evaluate(solution) == pytest.approx(best, rel=1e-13, abs=0)


def test_the_odd_options_that_dwave_samplers_accepts_are_accepted():
    model = dimod.BQM.from_ising({"p": 1, "q": -2}, {("p", "q"): 0.5})
    info = sampler.sample(model, seed=0).info
    for options in (
        {key: info[key] for key in ("beta_range", "beta_schedule_type")},
        {"beta_schedule_type": "custom", "beta_schedule": [np.inf]},
        {"beta_range": (1, np.inf)},
        {"initial_states": (np.empty((0, 2)), ["p", "q"])},
    ):
        found = sampler.sample(model, num_reads=3, seed=0, **options)
        assert found.record.energy.tolist() == [-3.5] * 3


def test_a_constrained_model_is_refused_with_the_remedy():
    with pytest.raises(InputError, match="cqm_to_bqm"):
        sampler.sample(dimod.ConstrainedQuadraticModel())
    with pytest.raises(InputError, match="cqm_to_bqm"):
        QUBO(dimod.ConstrainedQuadraticModel())


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("maximize", [False, True])
def test_a_model_keeps_its_labels_values_and_offset_as_a_qubo(vartype, maximize):
    model = random_model(vartype)
    result = anneal(QUBO(model, maximize=maximize), steps=2000, chains=8, seed=0)
    energies = dimod.ExactSolver().sample(model).record.energy
    assert result.value == pytest.approx(energies.max() if maximize else energies.min())
    assert result.value == pytest.approx(model.energy(result.labelled))
    assert result.values.numpy() == pytest.approx(result.value)


def test_seconds_stand_in_for_sweeps(monkeypatch):
    now, advance = [0.0], FusedStepper.advance

    def slowly(engine, population, plan, *more):
        now[0] += 1e-4 * plan.steps
        return advance(engine, population, plan, *more)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(FusedStepper, "advance", slowly)
    model = random_model()
    found = sampler.sample(model, num_reads=20, seconds=2, seed=0)
    assert now[0] == pytest.approx(2, abs=0.01)
    assert found.first.sample == dimod.ExactSolver().sample(model).first.sample
    sampler.sample(model, num_sweeps=1000, seconds=100, seed=0)
    assert now[0] == pytest.approx(2.8, abs=0.01)


def test_an_interrupt_stops_a_long_run():
    calls = []
    sampler.sample(random_model(), num_sweeps=10**6, interrupt_function=lambda: not calls.append(1))
    assert calls == [1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_reads": 0}, "num_reads"),
        ({"seconds": -1}, "seconds"),
        ({"num_sweeps": -1}, "num_sweeps"),
        ({"num_sweeps": 10, "num_sweeps_per_beta": 3}, "must divide"),
        ({"beta_range": (0, 1)}, "above 0"),
        ({"beta_range": (-1, 1)}, r"beta_range\[0\]"),
        ({"beta_range": (1, 2, 3)}, "2 numbers"),
        ({"beta_schedule_type": "custom"}, "go together"),
        ({"beta_schedule_type": "linaer"}, "'linear'"),
        ({"proposal_acceptance_criteria": "Gibbs"}, "metropolis"),
        ({"initial_states_generator": "tiles"}, "'tile'"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        sampler.sample(random_model(), **options)


def test_an_unknown_option_warns_as_dimod_asks():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match="num_read"):
        sampler.sample(random_model(), num_read=3)
