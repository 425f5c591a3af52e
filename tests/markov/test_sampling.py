import itertools
import math

import pytest
import torch

import torchopt as to
from tests.markov.chains import sampling_tolerance
from tests.markov.problems import SMALL
from torchopt.annealing.steppers.fused.stepper import FusedStepper
from torchopt.markov import Landscape, MixingWarning, sample_with_diagnostics, total_variation

pytestmark = pytest.mark.filterwarnings("error::torchopt.markov.MixingWarning")


@pytest.mark.parametrize(
    "engine",
    [pytest.param("fused", marks=pytest.mark.real_gpu("too many steps to simulate")), "tensor"],
)
@pytest.mark.parametrize("name", SMALL)
def test_draws_follow_the_gibbs_measure(name, engine, device):
    build, T = SMALL[name]
    problem = build()
    samples = sample_with_diagnostics(
        problem, T, 64, chains=256, engine=engine, device=device, seed=0
    )
    landscape = Landscape(problem)
    law, found = landscape.gibbs(T), landscape.empirical_law(samples.states)
    tolerance = sampling_tolerance(law, samples.effective_sample_size)
    assert samples.mixed
    assert total_variation(found, law) < tolerance < total_variation(found, landscape.gibbs(2 * T))
    assert samples.values[5, 3] == pytest.approx(problem.evaluate(samples.states[5, 3]))


def count_bits(bits):
    """The bits' weighted sum, with the state of all ones forbidden."""
    weights = torch.tensor([1.0, 2.0, -1.0], device=bits.device)
    return (bits * weights).sum(1).masked_fill(bits.all(1), math.nan)


def flip_one(bits, generator):
    """With no null move of its own, this has period 2."""
    return bits ^ (torch.randint(3, (len(bits), 1), generator=generator) == torch.arange(3))


@pytest.mark.parametrize("T", [1.5, math.inf])
def test_a_users_energy_is_sampled_without_its_forbidden_states(T, device):
    problem = to.Energy(count_bits, flip_one, lambda chains, _: torch.ones(chains, 3).long())
    landscape = Landscape(problem, list(itertools.product([0, 1], repeat=3)))
    samples = sample_with_diagnostics(problem, T, 64, chains=256, thin=4, device=device, seed=0)
    law, found = landscape.gibbs(T), landscape.empirical_law(samples.states)
    assert total_variation(found, law) < sampling_tolerance(law, samples.effective_sample_size)
    assert found[-1] == 0
    with pytest.raises(to.InputError, match="cannot be listed"):
        landscape.chain(T)
    with pytest.raises(to.InputError, match="solutions="):
        Landscape(problem)


def test_a_continuous_problem_has_its_moments_on_any_scale_and_against_a_bound(device):
    problem = to.Continuous(lambda x: (x[:, 0] / 0.01) ** 2 + x[:, 1], [(-1, 1), (0, 60)])
    samples = sample_with_diagnostics(problem, 2, 64, chains=256, device=device, seed=0)
    normal, exponential = samples.states[..., 0] / 0.01, samples.states[..., 1] / 2
    error = samples.effective_sample_size**-0.5
    assert samples.mixed
    assert normal.square().mean() == pytest.approx(1, abs=5 * 2**0.5 * error)
    assert exponential.mean() == pytest.approx(1, abs=5 * error)


def test_an_energy_that_is_never_finite_is_refused():
    problem = to.Energy(lambda bits: bits.sum(1) * math.nan, flip_one, to.proposals.random_bits(3))
    with pytest.raises(to.InputError, match="finite"):
        to.sample(problem, 1)


def test_burn_in_and_thinning_pick_steps_of_one_run():
    problem, options = to.TSP.random(5, 0), {"chains": 3, "seed": 1}
    every = sample_with_diagnostics(problem, 1, 330, burn_in=0, thin=1, **options)
    some = sample_with_diagnostics(problem, 1, 3, burn_in=300, thin=10, **options)
    assert torch.equal(some.states, every.states[309::10])
    assert (some.burn_in, some.thin, some.states.shape) == (300, 10, (3, 3, 5))


def test_a_colder_chain_gets_a_longer_burn_in():
    problem = to.TSP.random(5, 0)
    hot, cold = (sample_with_diagnostics(problem, T, 1, seed=0) for T in (1, 0.02))
    assert cold.mixed
    assert cold.thin > hot.thin
    assert cold.burn_in > hot.burn_in
    assert cold.acceptance < hot.acceptance


@pytest.mark.parametrize("draws", [1, 100])
def test_chains_frozen_in_different_tours_are_warned_of(draws):
    with pytest.warns(MixingWarning, match="have not mixed"):
        to.sample(to.TSP.random(30, 0), 1e-3, draws=draws, chains=8, seed=0)


@pytest.mark.parametrize("site", [1, 57, 98])
def test_a_frozen_pair_anywhere_among_free_spins_is_warned_of(site):
    J, h = torch.zeros(100, 100), torch.ones(100)
    J[site, site + 1], h[site : site + 2] = -10, 0.5
    with pytest.warns(MixingWarning):
        to.sample(to.Ising(J, h), 1.0, draws=64, burn_in=10_000, thin=400, seed=0)
    to.sample(to.Ising(J / 20, h), 1.0, draws=64, burn_in=10_000, thin=400, seed=0)


def test_chains_that_never_leave_a_shared_start_are_warned_of():
    problem = to.TSP(points=[[0, 0], [1, 0], [2, 0], [3, 0]], closed=False, start=0)
    with pytest.warns(MixingWarning):
        to.sample(problem, 1e-3, draws=64, burn_in=0, initial=[0, 1, 2, 3], seed=0)


def test_a_run_too_short_to_judge_does_not_claim_to_have_mixed():
    samples = sample_with_diagnostics(to.TSP.random(5, 0), 1, 1, burn_in=0)
    assert math.isnan(samples.r_hat)
    assert not samples.mixed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "above 0"),
        ({"temperature": math.nan}, "above 0"),
        ({"temperature": "hot"}, "above 0"),
        ({"draws": 0}, "draws"),
        ({"chains": 0}, "chains"),
        ({"thin": 0}, "thin"),
        ({"burn_in": -1}, "burn_in"),
        ({"draws": 10**12}, "GB"),
        ({"problem": [[1]]}, "expected a problem"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(to.InputError, match=message):
        to.sample(**{"problem": to.TSP.random(5, 0), "temperature": 1} | options)


def test_a_coordinate_that_never_left_its_given_start_is_not_called_mixed():
    pair = to.Ising({(0, 1): -500, (2, 3): 1})
    samples = to.markov.sample_with_diagnostics(pair, 1, 100, burn_in=50, initial=[1] * 4, seed=0)
    assert (samples.mixed, samples.effective_sample_size) == (False, 1)


def test_draws_are_spread_over_the_seconds_given(monkeypatch):
    launches, advance = [], FusedStepper.advance

    def timed(stepper, population, plan, *rest):  # a clock that the machine's load cannot change
        launches.append(1e-4 + 5e-7 * plan.steps)
        return advance(stepper, population, plan, *rest)

    def new_clock(budget):
        launches.clear()
        return lambda: sum(launches)

    monkeypatch.setattr(FusedStepper, "advance", timed)
    monkeypatch.setattr("torchopt.annealing.sampling.sampler.Clock", new_clock)
    ring = to.Ising(-torch.eye(12).roll(1, 1))
    samples = to.markov.sample_with_diagnostics(ring, 2.0, 20, seconds=0.3, seed=0)
    assert samples.thin > 1000 * 12
    assert 0.24 < sum(launches) < 0.3
    assert to.sample(ring, 2.0, 10**5, seconds=0.2, chains=4, seed=0).shape[1:] == (4, 12)
