"""Temperatures follow the run, recipes are checked, and chains share what they find."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import torchopt as to
from tests.annealing.tensor.examples import spin_glass
from torchopt.annealing.run import Run
from torchopt.annealing.thermostat import Thermostat

WEIGHTS = np.triu(np.random.default_rng(0).integers(-5, 6, (100, 100)), 1)
CALL = {"steps": 400_000, "chains": 4, "seed": 0, "device": "cpu", "strategy": "independent"}


def with_recipe(change):
    """Return a QUBO whose own temperatures are replaced by `change(hot, cold)`."""

    class Misjudged(to.QUBO):
        def search(self, request):
            search = super().search(request)
            return replace(search, temperatures=change(*search.temperatures))

    return Misjudged(WEIGHTS)


@pytest.mark.parametrize("origin", [1e-4, 1.0, 1e5])
def test_a_thermostat_finds_the_temperature_of_its_share_from_far_away(origin):
    thermostat = Thermostat(origin, hot_share=0.1, cold_share=1e-3)
    for _ in range(20):
        thermostat.adjust(0.0, 10**6, 1, round(5e5 * np.exp(-1 / thermostat.temperature)), 0.0)
    assert thermostat.temperature == pytest.approx(1 / np.log(5), rel=0.05)


def cooled(power):
    """Return the last temperature and share, where the share is this power of the temperature."""
    thermostat = Thermostat(1.0, hot_share=0.1, cold_share=1e-6)
    for stage in range(64):
        share = 0.1 * thermostat.temperature**power
        thermostat.adjust(stage / 64, 10**9, 1, round(1e9 * share), 0.0)
    return thermostat.temperature, share


def test_ever_smaller_moves_do_not_rush_the_cooling():
    assert cooled(0.9)[0] > 5e-4  # following the share alone would give 2e-5


def test_an_energy_that_spans_many_decades_is_cooled_through_them():
    temperature, share = cooled(0.15)
    assert temperature < 1e-20
    assert share < 1e-4


def test_a_tour_of_high_powers_is_as_good_as_with_temperatures_set_by_hand():
    costs = (10 * torch.cdist(*[torch.from_numpy(to.TSP.random(60, 0).points)] * 2)) ** 12
    problem = to.Energy(lambda x: costs[x, x.roll(1, 1)].sum(1), to.variables.Permutation(60))
    call = {"steps": 1_000_000, "chains": 1, "seed": 0, "device": "cpu"}
    by_hand = to.anneal(problem, schedule=to.schedules.Geometric(1e6, 1), **call)
    assert to.anneal(problem, **call).value < 1.05 * by_hand.value


def test_reals_settle_at_the_end_however_wide_their_bounds():
    problem = to.Energy(lambda x: (x - 3).square().sum(1), to.variables.Reals(5, -1e4, 1e4))
    assert to.anneal(problem, steps=300_000, chains=1, seed=0, device="cpu").value < 1e-6


def test_the_energy_keeps_its_digits_while_it_falls_through_many_decades():
    costs = 10.0 ** torch.arange(24, dtype=torch.float64) / 7
    problem = to.Energy(lambda x: costs[x].sum(1), to.variables.Labels(30, 24))
    schedule = to.schedules.Geometric(1e23, 1e-2)
    result = to.anneal(problem, steps=50_000, chains=1, seed=0, device="cpu", schedule=schedule)
    assert result.history.mean[-1] == pytest.approx(30 / 7, rel=1e-5)


def test_the_share_of_uphill_moves_falls_as_planned_whatever_the_neutral_moves(monkeypatch):
    shares, sweep = [], Run.sweep

    def watched(run, plan):
        uphill = sweep(run, plan)
        shares.append(uphill / plan.steps / run.chains)
        return uphill

    monkeypatch.setattr(Run, "sweep", watched)
    glass = spin_glass(30)
    half_idle = to.Energy(lambda s: glass.function(s[:, :30].double()), to.variables.Spins(60))
    result = to.anneal(half_idle, steps=1280, chains=64, seed=0, engine="tensor", device="cpu")
    first, last = np.mean(shares[len(shares) // 16 :][:8]), np.mean(shares[-12:-4])
    assert 0.02 < first < 0.07  # half the usual share, as half of the moves change nothing
    assert 3e-4 < last < 6e-3
    assert result.history.acceptance[-1] > 0.4
    assert result.schedule.start > result.schedule.end


def test_a_large_penalty_in_the_energy_does_not_keep_the_run_hot():
    costs = torch.randperm(24, generator=torch.Generator().manual_seed(0)).double()

    def energy(bits):
        return bits.double() @ costs + 1e6 * (bits.sum(1) - 6).abs()

    problem = to.Energy(energy, to.variables.Bits(24))
    history = to.anneal(problem, steps=1000, chains=8, seed=0, engine="tensor").history
    assert history.temperature[history.steps > 600].max() < 24  # the scale of the costs


def test_a_sound_recipe_is_used_as_it_is():
    recipes = []
    result = to.anneal(with_recipe(lambda *own: recipes.append(own) or own), **CALL)
    assert (result.schedule.start, result.schedule.end) == recipes[0]


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_recipe_that_is_far_off_is_overruled(factor):
    sound = to.anneal(to.QUBO(WEIGHTS), **CALL)
    result = to.anneal(with_recipe(lambda hot, cold: (factor * hot, factor * cold)), **CALL)
    assert 0.3 < result.schedule.start / sound.schedule.start < 3
    assert result.value == sound.value


@pytest.mark.parametrize("problem", [to.QUBO(WEIGHTS[:20, :20]), to.TSP.random(20, 0)])
def test_a_run_converges_only_after_a_hotter_try(problem):
    result = to.anneal(problem, seed=0, device="cpu")
    assert result.stop_reason == "converged"
    assert np.nanmax(result.history.temperature) > 1.5 * result.schedule.start


def test_resampling_brings_the_chains_down_to_the_best_of_them():
    problem = to.QAP(*np.random.default_rng(0).integers(0, 20, (2, 30, 30)))
    options = {"steps": 30_000, "chains": 64, "seed": 0, "device": "cpu"}
    apart, shared = (
        to.anneal(problem, strategy=s, **options) for s in ("independent", "resampling")
    )
    assert shared.values.mean() < apart.values.quantile(0.2)
