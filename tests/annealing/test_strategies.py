import numpy as np
import torch

import torchopt as to
from torchopt.annealing.run import Run

PROBLEM = to.TSP.random(60, 0, moves="reversal")


def test_batch_restarts_each_chain_from_the_better_of_its_output_and_a_fresh_tour(monkeypatch):
    outputs, fresh, starts = {}, {}, {}
    real_sweep, real_starts = Run.sweep, Run.fresh_starts

    def sweep(run, plan):
        starts[run.step] = run.population.states.clone()
        uphill = real_sweep(run, plan)
        outputs[run.step] = run.population.states.clone()
        return uphill

    def fresh_starts(run, chains, **options):
        fresh[run.step] = real_starts(run, chains, **options)
        return fresh[run.step].clone()

    monkeypatch.setattr(Run, "sweep", sweep)
    monkeypatch.setattr(Run, "fresh_starts", fresh_starts)
    schedule, strategy = to.schedules.Logarithmic(0.2), to.strategies.Batch(runs=3)
    result = to.anneal(PROBLEM, steps=3000, chains=32, seed=0, schedule=schedule, strategy=strategy)

    assert list(fresh) == [0, 1000, 2000]
    for step in (1000, 2000):
        kept = PROBLEM.legs(outputs[step].long()).sum(1) <= PROBLEM.legs(fresh[step].long()).sum(1)
        assert 0 < kept.sum() < 32
        assert starts[step].equal(torch.where(kept[:, None], outputs[step], fresh[step]))
    assert (np.diff(result.history.temperature[1:]) > 0).sum() == 2


def test_batch_spends_a_budget_smaller_than_its_runs_exactly():
    assert to.anneal(PROBLEM, steps=3, chains=2, strategy="batch").steps == 3


def test_independent_chains_do_not_depend_on_each_other():
    few, many = (to.anneal(PROBLEM, steps=4000, chains=count, seed=0) for count in (2, 5))
    assert few.solutions.equal(many.solutions[:2])


def test_a_strategy_can_serve_several_runs():
    strategy = to.strategies.Batch(runs=2)
    first, second = (
        to.anneal(PROBLEM, steps=500, chains=2, seed=0, strategy=strategy) for _ in "ab"
    )
    assert first.solutions.equal(second.solutions)
    assert vars(strategy) == {"runs": 2}


def test_recombination_beats_independent_chains_given_four_times_the_steps():
    problem, options = to.TSP.random(400, 0), {"chains": 24, "seed": 0}
    bred = to.anneal(problem, steps=50_000, **options)
    assert (bred.strategy, bred.stop_reason, bred.steps) == ("recombination", "steps", 50_000)
    assert (
        bred.value
        < 0.995 * to.anneal(problem, steps=200_000, strategy="independent", **options).value
    )


def test_recombination_builds_on_an_initial_tour():
    problem = to.TSP.random(1500, 0)
    options = {"steps": 150_000, "chains": 6}
    first, alone = (to.anneal(problem, seed=seed, **options) for seed in (0, 1))
    together = to.anneal(problem, seed=1, initial=first.solution, **options)
    assert together.value < min(first.value, alone.value)
