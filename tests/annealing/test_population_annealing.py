import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchopt as to
from tests.annealing.tensor.examples import couplings, spin_glass
from torchopt.annealing.strategies.population_annealing import (
    PopulationAnnealing,
    systematic_parents,
)

ENGINES = ["fused", "tensor"]
CHAINS = 2000
COOLING = to.schedules.Geometric(4.0, 0.5)
PROBLEMS = {
    "ising": to.Ising(couplings(7), couplings(8)[0, 1:]),
    "cut": to.MaxCut((couplings(6) + couplings(6).T).abs()),
    "tour": to.TSP(points=3 * couplings(8)[:2, 2:].T, closed=False, start=1),
}


def estimate(problem, stages=20, **options):
    options = {"steps": 300, "chains": CHAINS, "seed": 0, "schedule": COOLING} | options
    return to.anneal(problem, strategy=PopulationAnnealing(stages, exact=True), **options).details


def energies_of(problem):
    values = [problem.evaluate(solution) for solution in problem.all_solutions()]
    return problem.sign * torch.tensor(values, dtype=torch.float64)


def tolerances(energies, temperatures):
    """Five standard errors of log Z, were the chains independent at each stage.

    A stage then adds the chi-squared divergence between its law and the last. The variance is
    doubled for the weights that are carried between resamplings.
    """
    laws = (-energies / temperatures[:, None]).softmax(1)
    earlier = torch.cat([torch.full_like(laws[:1], 1 / len(energies)), laws[:-1]])
    return 5 * (2 * ((laws**2 / earlier).sum(1) - 1).cumsum(0) / CHAINS).sqrt()


@pytest.mark.parametrize(
    "engine",
    [pytest.param("fused", marks=pytest.mark.real_gpu("too many steps to simulate")), "tensor"],
)
@pytest.mark.parametrize("kind", PROBLEMS)
def test_log_z_and_the_means_match_enumeration(kind, engine, device):
    problem = PROBLEMS[kind]
    details, energies = estimate(problem, engine=engine, device=device), energies_of(problem)
    temperatures = details["temperatures"]
    assert temperatures[-1] == pytest.approx(0.5)
    scores = -energies / temperatures[:, None]
    errors = details["log_z_by_stage"] - scores.logsumexp(1)
    assert (errors.abs() < tolerances(energies, temperatures)).all()
    assert abs(errors[-1]) < 4 * details["log_z_error"] < 0.4
    assert details["log_z"] == details["log_z_by_stage"][-1]

    means = scores.softmax(1) @ energies
    variances = scores.softmax(1) @ energies**2 - means**2
    misses = problem.sign * details["mean_values"] - means
    assert (misses.abs() < 4 * (variances / details["families"]).sqrt()).all()


def test_chains_that_are_not_resampled_as_weighed_miss_the_enumerated_figures(monkeypatch):
    monkeypatch.setattr("torchopt.annealing.run.Run.resample", lambda run, parents: None)
    details, energies = estimate(PROBLEMS["ising"], steps=20), energies_of(PROBLEMS["ising"])
    error = details["log_z"] - (-energies / 0.5).logsumexp(0)
    assert abs(error) > tolerances(energies, details["temperatures"])[-1]


def test_the_reported_error_matches_the_scatter_over_seeds():
    runs = [estimate(PROBLEMS["ising"], 10, steps=40, chains=400, seed=seed) for seed in range(24)]
    scatter = np.std([run["log_z"] for run in runs], ddof=1)
    reported = np.mean([run["log_z_error"] for run in runs])
    assert abs(math.log(scatter / reported)) < 4 / math.sqrt(2 * 23)


def test_the_stages_above_the_schedule_are_placed_by_the_effective_sample_size():
    details = estimate(to.Ising(couplings(40)), 100, schedule=to.schedules.Geometric(9, 8))
    above = details["temperatures"] > 9 + 1e-9
    assert 2 < above.sum() < 25
    assert details["effective_shares"][0] == pytest.approx(0.9, abs=1e-3)
    assert details["temperatures"][~above][[0, -1]].tolist() == pytest.approx([9, 8])


@pytest.mark.parametrize(("stages", "size"), [(1, 16), (20, 100)])
def test_chains_far_from_equilibrium_give_no_error_bar(stages, size):
    ring = to.Ising(-torch.eye(size).roll(1, 1))
    with pytest.warns(to.markov.MixingWarning, match="no error bar"):
        details = estimate(ring, stages, steps=stages)
    assert details["log_z_error"] == math.inf


def test_a_run_cut_short_gives_no_log_z_for_a_temperature_that_it_never_reached():
    details = estimate(PROBLEMS["ising"], callback=lambda now: now.steps > 100)
    assert math.isnan(details["log_z"])
    assert details["log_z_by_stage"].isfinite().all()


def test_an_energy_has_log_z_relative_to_its_starts_forbidden_ones_included():
    glass = spin_glass(6)
    half = to.Energy(
        lambda s: glass.function(s).where(s[:, 0] > 0, math.nan), glass.propose, glass.initial
    )
    details = estimate(half, device="cpu")
    expected = (-energies_of(to.Ising(couplings(6))) / 0.5).logsumexp(0) - 7 * math.log(2)
    assert abs(details["log_z"] - expected) < 4 * details["log_z_error"] < 0.3


def test_log_z_of_a_continuous_problem_is_its_integral(device):
    problem = to.Continuous(lambda x: x.square().sum(1), [(-10, 10)] * 3, polish=False)
    details = estimate(problem, device=device)
    assert abs(details["log_z"] - 1.5 * math.log(math.pi * 0.5)) < 4 * details["log_z_error"] < 0.5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("budget", [{"steps": 333}, {"seconds": 0.15}])
def test_without_exact_moves_it_optimises_and_reports_no_log_z(engine, budget):
    problem = PROBLEMS["ising"]
    result = to.anneal(problem, strategy="population", seed=0, engine=engine, **budget)
    assert result.value == pytest.approx(energies_of(problem).min())
    assert (result.stop_reason,) == (*budget,)
    assert not {"log_z", "mean_values"} & result.details.keys()


@pytest.mark.filterwarnings("ignore::torchopt.markov.MixingWarning")
def test_the_clock_does_not_affect_a_budget_in_steps(monkeypatch):
    def log_z():
        return estimate(spin_glass(), 5, steps=203, chains=50, device="cpu")["log_z"]

    expected = log_z()
    monkeypatch.setattr("torchopt.annealing.pacing.LAUNCH_SECONDS", 1e-9)
    assert log_z() == expected


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any), st.floats(0.001, 0.999))
def test_resampling_is_proportional_to_within_one_copy(counts, offset):
    weights = np.array(counts) / sum(counts)
    copies = np.bincount(systematic_parents(weights, offset), minlength=len(weights))
    assert (np.abs(copies - len(weights) * weights) < 1 + 1e-9).all()
    assert not copies[weights == 0].any()


def test_what_cannot_give_log_z_is_refused():
    fixed = to.Energy(lambda x: x.sum(1), to.proposals.Flip(), lambda n, _: torch.zeros(n, 4))
    with pytest.raises(to.InputError, match="uniformly random starts"):
        estimate(fixed)
    biased = to.Energy(
        fixed.function, fixed.propose, lambda n, g: (torch.rand(n, 4, generator=g) < 0.3).float()
    )
    with pytest.raises(to.InputError, match="uniformly random starts"):
        estimate(biased)
    with pytest.raises(to.InputError, match="temperatures above 0"):
        estimate(spin_glass(), schedule=to.schedules.Linear(1.0, 0.0))
