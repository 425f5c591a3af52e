import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torchopt as to
from tests.problems.tsp.instances import DATA, SHAPES, make, model_of
from torchopt.problems.tsp.eax.crossover import EdgeAssembly
from torchopt.problems.tsp.lin_kernighan import descent
from torchopt.problems.tsp.lin_kernighan.descent import LinKernighan

PROBLEM = to.TSP.random(600, 0)


@pytest.fixture
def now(monkeypatch):
    """Replace the run's clock by one that hardly moves unless the test moves it."""
    seconds, ticks = [0.0], itertools.count(0, 1e-5)
    clock = SimpleNamespace(perf_counter=lambda: seconds[0] + next(ticks))
    monkeypatch.setattr("torchopt.annealing.budget.time", clock)
    monkeypatch.setattr("torchopt.annealing.budget.compile_clock", SimpleNamespace(seconds=float))
    return seconds


def descended(problem, effort=1.0):
    """Return two descended tours, their lengths, and their lengths before."""
    model = model_of(problem)
    search = LinKernighan(problem.layout)
    states = model.starts(range(2), 0)
    energies = model.energies(states)
    first = energies.clone()
    search.descend(states, energies, range(search.parts), effort)
    return model.decode(states), energies, first


@settings(max_examples=100)
@given(st.sampled_from(DATA), st.sampled_from(SHAPES), st.integers(5, 150), st.integers(0, 99))
def test_a_descent_ends_on_a_valid_tour_of_the_predicted_length(data, shape, size, seed):
    problem = make(data, shape, size, seed)
    tours, energies, first = descended(problem)
    torch.testing.assert_close(problem.search_legs(problem.as_solutions(tours)).sum(1), energies)
    assert (energies <= first).all()


@pytest.mark.parametrize("region", [descent.REGION, 150])
def test_one_descent_ends_near_the_best_tour_and_more_effort_nearer(monkeypatch, region):
    best = to.anneal(PROBLEM, steps=1000, chains=16, seed=0).value
    monkeypatch.setattr(descent, "REGION", region)
    shallow, usual = (descended(PROBLEM, effort)[1].mean() for effort in (0.01, 1.0))
    assert best <= usual < 1.01 * best < shallow


def test_a_grid_is_toured_without_a_diagonal():
    grid = to.TSP(np.mgrid[:30, :30].reshape(2, -1).T * 100, metric="euc_2d")
    assert descended(grid, effort=8.0)[1].tolist() == [90_000] * 2


def test_a_run_stopped_in_any_phase_resumes_to_the_same_tours(monkeypatch, tmp_path):
    monkeypatch.setattr(descent, "REGION", 300)
    options = {"steps": 50, "chains": 4, "seed": 0}
    whole = to.anneal(PROBLEM, **options)
    monkeypatch.setattr("torchopt.annealing.pacing.LAUNCH_SECONDS", 1e-9)
    options |= {"checkpoint": tmp_path / "run.safetensors"}
    result = to.anneal(PROBLEM, callback=lambda record: record.steps == 50, **options)
    stops = 0
    while result.stop_reason == "callback":
        result, stops = to.anneal(PROBLEM, callback=lambda record: True, **options), stops + 1
    assert stops > 10
    assert result.solutions.equal(whole.solutions)


def test_a_descent_that_runs_late_lowers_its_effort_to_reach_every_region(monkeypatch, now):
    real = LinKernighan.descend

    def slow(self, states, energies, parts, effort):
        now[0] += 0.002 * len(parts) * effort**0.5
        real(self, states, energies, parts, effort)

    monkeypatch.setattr(descent, "REGION", 30)
    monkeypatch.setattr(LinKernighan, "descend", slow)
    monkeypatch.setattr("torchopt.annealing.pacing.LAUNCH_SECONDS", 1e-9)
    result = to.anneal(PROBLEM, seconds=0.025, seed=0)  # 20 regions at full effort would take 0.04
    assert result.seconds < 0.027
    assert result.value < 1.02 * descended(PROBLEM)[1].mean()


def test_matings_far_slower_than_expected_do_not_overrun_the_budget(monkeypatch, now):
    real = EdgeAssembly.breed

    def slow(self, parents, first, states, energies, matings, seed):
        now[0] += 0.1 * matings
        return real(self, parents, first, states, energies, matings, seed)

    monkeypatch.setattr(EdgeAssembly, "breed", slow)
    assert 0.1 < to.anneal(PROBLEM, seconds=0.3, chains=4, seed=0).seconds < 0.41


def test_the_polish_shortens_the_best_tour_of_a_converged_population(monkeypatch):
    lengths, real = [], EdgeAssembly.breed

    def noted(self, parents, first, states, energies, matings, seed):
        offspring = real(self, parents, first, states, energies, matings, seed)
        lengths.append(float(energies.min()))
        return offspring

    monkeypatch.setattr(EdgeAssembly, "breed", noted)
    monkeypatch.setattr(descent, "VISITS_A_UNIT", 2)  # so that the starts leave something to find
    assert to.anneal(PROBLEM, steps=50, chains=4, seed=0).value < 0.999 * lengths[-1]
