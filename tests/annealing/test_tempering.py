import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import torchopt as to
from tests.annealing.tensor.examples import couplings, rastrigin, spin_glass
from torchopt.annealing.strategies.tempering import Tempering, evened

pytestmark = pytest.mark.filterwarnings("ignore::torchopt.markov.MixingWarning")  # short runs

ENGINES = ["fused", "tensor"]
LADDER = torch.tensor([0.4, 0.8, 1.6, 4.0], dtype=torch.float64)
LADDERS = 1500
GLASS = to.Ising(couplings(5), couplings(6)[0, 1:])
ENERGIES = torch.tensor([GLASS.evaluate(s) for s in GLASS.all_solutions()], dtype=torch.float64)
GIBBS = (-ENERGIES / LADDER[:, None]).softmax(1)


def temper(engine, device="cpu"):
    strategy = Tempering(temperatures=LADDER.flip(0), swap_every=2, exact=True)
    options = {"steps": 200, "chains": 4 * LADDERS, "seed": 0, "engine": engine, "device": device}
    return to.anneal(GLASS, strategy=strategy, **options).details


def least_p_value(replicas):
    """Ladders are independent. States too rare for the chi-squared law share a cell."""
    counts = (replicas[:, :, None] == GLASS.all_solutions()).all(3).sum(0)
    p_values = []
    for found, expected in zip(counts, LADDERS * GIBBS, strict=True):
        cells = torch.arange(32).where(
            expected > 8, expected.argmax() if expected[expected <= 8].sum() < 5 else 32
        )
        found, expected = (cells.bincount(part.double()) for part in (found, expected))
        p_values.append(chisquare(found[expected > 0], expected[expected > 0]).pvalue)
    return min(p_values)


@pytest.mark.parametrize("engine", ENGINES)
def test_replicas_and_their_figures_follow_the_gibbs_measures(engine, device):
    details = temper(engine, device)
    assert details["temperatures"].equal(LADDER)
    assert least_p_value(details["replicas"]) > 1e-3 / 4

    # An average over time is at least as precise as one look at each ladder.
    def assert_mean(found, values, law):
        mean = (law * values).sum(1, keepdim=True)
        error = ((law * (values - mean) ** 2).sum(1) / LADDERS).sqrt()
        assert ((found - mean[:, 0]).abs() < 4 * error).all()

    assert_mean(details["mean_values"], ENERGIES, GIBBS)
    squares = (ENERGIES - (GIBBS @ ENERGIES)[:, None]) ** 2
    assert_mean(details["heat_capacities"], squares / LADDER[:, None] ** 2, GIBBS)
    gains = -(1 / LADDER).diff()[:, None] * (ENERGIES[:, None] - ENERGIES).flatten()
    pairs = (GIBBS[:-1, :, None] * GIBBS[1:, None]).flatten(1)
    chances = (pairs * gains.exp().clamp(max=1)).sum(1)
    assert ((details["swap_rates"] - chances).abs() < 4 * 0.5 / LADDERS**0.5).all()


def test_swapping_by_the_wrong_rule_misses_the_gibbs_measures(monkeypatch):
    swap = Tempering._swap
    monkeypatch.setattr(Tempering, "_swap", lambda self, e, *rest: swap(self, 0.7 * e, *rest))
    assert least_p_value(temper("fused")["replicas"]) < 1e-6


def test_the_ladder_evens_out_the_swap_rates():
    def rates(burn_in):
        strategy, schedule = Tempering(8, burn_in=burn_in), to.schedules.Geometric(50, 0.05)
        options = {"steps": 4000, "chains": 256, "seed": 0, "schedule": schedule}
        details = to.anneal(to.Ising(couplings(16)), strategy=strategy, **options).details
        assert details["temperatures"][[0, -1]].tolist() == pytest.approx([0.05, 50])
        return details["swap_rates"]

    tuned, geometric = rates(0.5), rates(0.0)
    assert tuned.min() > 1.5 * geometric.min()


def test_the_result_names_the_temperatures_that_were_used(capsys):
    options = {"strategy": Tempering(temperatures=[2, 2.3, 2.6]), "steps": 10}
    assert to.anneal(GLASS, **options).schedule == to.schedules.Geometric(2.6, 2)
    assert "schedule" not in capsys.readouterr().err
    to.anneal(GLASS, schedule=5.0, **options)
    assert "the schedule is not used" in capsys.readouterr().err


def test_a_ladder_with_even_swap_rates_is_not_moved():
    ladder = np.array([1.0, 2.0, 3.0, 7.0])
    assert evened(ladder, np.full(3, 0.4)) == pytest.approx(ladder)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("budget", [{"steps": 333}, {"seconds": 0.15}])
def test_without_exact_moves_it_optimises_and_reports_no_averages(engine, budget):
    result = to.anneal(GLASS, strategy="tempering", chains=21, seed=0, engine=engine, **budget)
    assert result.value == pytest.approx(ENERGIES.min())
    assert (result.stop_reason, result.chains) == (*budget, 21)
    assert len(result.details["swap_rates"]) == len(result.details["temperatures"]) - 1
    assert not {"replicas", "mean_values", "heat_capacities"} & result.details.keys()


@pytest.mark.parametrize(
    ("problem", "strategy"),
    [
        (spin_glass(), Tempering(swap_every=40)),
        (to.Continuous(rastrigin, [(-5, 5)] * 3, polish=False), Tempering(exact=True)),
    ],
)
def test_the_clock_does_not_affect_a_budget_in_steps(problem, strategy, monkeypatch):
    def run():
        return to.anneal(problem, strategy=strategy, steps=250, chains=16, seed=0, device="cpu")

    expected = run()
    monkeypatch.setattr("torchopt.annealing.pacing.LAUNCH_SECONDS", 1e-9)
    assert run().solutions.equal(expected.solutions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rungs": 1}, "rungs must be"),
        ({"rungs": 9}, "needs 9 chains or more, not 8"),
        ({"temperatures": [1.0]}, "two or more"),
        ({"temperatures": [1.0, 2.0], "rungs": 3}, "one for each rung"),
        ({"temperatures": [1.0, 0.0]}, r"temperatures\[1\] is 0"),
        ({"swap_every": 0}, "swap_every must be"),
        ({"burn_in": 100}, "a share of the budget"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(to.InputError, match=message):
        to.anneal(spin_glass(), strategy=Tempering(**options), steps=1, chains=8)
