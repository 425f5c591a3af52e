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


def test_a_share_that_barely_falls_with_the_temperature_does_not_rush_the_cooling():
    thermostat = Thermostat(1.0, hot_share=0.1, cold_share=1e-5)
    for stage in range(32):
        thermostat.adjust(stage / 64, 10**7, 1, round(1e6 * thermostat.temperature**0.5), 0.0)
    assert thermostat.temperature > 0.01  # following the share alone would give 0.001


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
