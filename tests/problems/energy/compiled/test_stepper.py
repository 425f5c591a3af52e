import itertools
import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import torchopt as to
from tests.problems.energy.compiled.examples import (
    all_states,
    clashes,
    flow_shop,
    graph,
    knapsacks,
    optimum,
    potts,
)
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.energy.compiled.chains import Chains
from torchopt.problems.energy.compiled.metropolis import surely_refused
from torchopt.problems.proposals import Flip, Swap, random_arrangements, random_bits

RUN = {"steps": 3000, "chains": 8, "seed": 0, "device": "cpu"}
SPACES = {
    potts: all_states(6, 3),
    knapsacks: all_states(8, 3),
    flow_shop: torch.tensor(list(itertools.permutations(range(6)))),
}


@pytest.mark.parametrize("engine", ["fused", "tensor"])
@pytest.mark.parametrize("make", SPACES)
def test_the_best_feasible_state_is_found(make, engine):
    problem = make()
    result = to.anneal(
        problem, engine=engine, **RUN | {"steps": 3000 if engine == "fused" else 300, "chains": 16}
    )
    assert (result.engine, result.feasible, result.violations) == (engine, True, {})
    assert result.value == optimum(problem, SPACES[make]) == problem.evaluate(result.solution)


@pytest.mark.parametrize("strategy", ["independent", "batch", "tempering"])
def test_the_fused_engine_is_the_default_with_every_strategy(strategy):
    result = to.anneal(knapsacks(), strategy=strategy, **RUN)
    assert (result.engine, result.value) == ("fused", optimum(knapsacks(), SPACES[knapsacks]))


@pytest.mark.parametrize("budget", [{"seconds": 0.2}, {"target": 0}, {}])
def test_the_fused_engine_takes_every_kind_of_budget(budget):
    result = to.anneal(
        potts(40, 5, args=(torch.arange(39), torch.arange(1, 40), torch.arange(39))),
        seed=0,
        **budget,
    )
    assert (result.engine, result.value) == ("fused", 0)


@pytest.mark.parametrize("engine", ["fused", "tensor"])
def test_with_no_feasible_state_it_says_what_is_broken(engine, capsys):
    result = to.anneal(knapsacks(capacity=9.0, least=9), engine=engine, **RUN | {"steps": 200})
    assert (result.feasible, result.violations) == (False, {"enough": 1.0})
    assert "no feasible state was found; the best breaks 'enough'" in capsys.readouterr().err


def test_a_target_is_not_reached_by_an_infeasible_state():
    best = optimum(knapsacks(), SPACES[knapsacks])
    result = to.anneal(knapsacks(), target=best + 0.01, **RUN)
    assert (result.stop_reason, result.value) == ("steps", best)


@pytest.mark.parametrize(
    ("problem", "temperature"), [(potts(5, 3, args=graph(5, 6)), 3.0), (knapsacks(0.8, 1, 5), 0.5)]
)
def test_samples_follow_the_gibbs_law(problem, temperature):
    landscape = to.markov.Landscape(problem, all_states(5, 3))
    samples = to.sample(problem, temperature, 4, chains=2000, thin=100, seed=0, device="cpu")
    counts = 8000 * landscape.empirical_law(samples)
    is_possible = landscape.energies.isfinite()
    assert not counts[~is_possible].any()

    def fit(temperature):
        law = (-landscape.energies[is_possible] / temperature).softmax(0)
        return chisquare(counts[is_possible], 8000 * law).pvalue

    assert fit(temperature) > 1e-3 > fit(1.5 * temperature)


TENTHS = torch.tensor([1, 2, 7, 3, 4, 6, 11, 5])


def decimal_knapsack(capacity, dtype):
    """Many states fill it, and rounding lets only some of them in."""
    weights = (TENTHS.double() / 10).to(dtype)
    return to.Energy(
        lambda x: (x * (10 * TENTHS + torch.arange(8) % 3)).sum(1),
        Flip(),
        random_bits(8),
        maximize=True,
        constraints={"weight": lambda x: (x * weights).sum(1) - capacity},
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_users_function_decides_which_states_on_a_boundary_are_feasible(dtype):
    for tenths in range(6, 30, 3):
        problem = decimal_knapsack(tenths / 10, dtype)
        result = to.anneal(problem, schedule=20.0, **RUN | {"chains": 2})
        assert (result.feasible, result.value) == (True, optimum(problem, all_states(8, 2)))


def test_states_on_a_boundary_are_sampled_as_often_as_they_should_be():
    problem, states = decimal_knapsack(1.2, torch.float64), all_states(8, 2)
    landscape, is_full = to.markov.Landscape(problem, states), states @ TENTHS == 12
    is_possible = landscape.energies.isfinite()
    assert 0 < (is_possible & is_full).sum() < is_full.sum()
    samples = to.sample(problem, 80.0, 4, chains=1000, thin=300, seed=0, device="cpu")
    counts = 4000 * landscape.empirical_law(samples)
    assert not counts[~is_possible].any()
    assert chisquare(counts[is_possible], 4000 * landscape.gibbs(80.0)[is_possible]).pvalue > 1e-3


def test_an_index_out_of_bounds_in_a_plain_function_is_an_error_that_names_it():
    def crowding(x):
        rooms = np.zeros(290)  # enough for random states, but not for those that the search finds
        rooms[x.sum()] = 1.0
        return rooms.sum() - x.sum()

    line = crowding.__code__.co_firstlineno + 2
    with pytest.raises(IndexError, match=f"crowding at test_stepper.py, line {line}"):
        to.anneal(to.Energy(crowding, Flip(), random_bits(300), batched=False), schedule=0.1, **RUN)


def test_explain_names_the_users_lines():
    line = clashes.__code__.co_firstlineno + 1
    assert (
        f"100%  examples.py, line {line}: 12 terms of a sum, read from a table" in potts().explain()
    )


def test_explain_says_what_was_not_compiled_and_a_run_points_to_it(capsys):
    problem = potts(energy=lambda x, *args: x.mode(1).values)
    assert problem.explain().startswith("Not compiled: it uses mode at test_stepper.py, line")
    to.anneal(problem, **RUN | {"steps": 5})
    assert "problem.explain()" in capsys.readouterr().err


def test_a_run_is_the_same_on_any_threads_and_after_a_resume(threads, tmp_path):
    threads(1)
    expected = to.anneal(knapsacks(items=40), **RUN)
    threads(2)
    saving = RUN | {"checkpoint": tmp_path / "run", "checkpoint_every": 0}
    to.anneal(knapsacks(items=40), callback=lambda record: record.steps > 1300, **saving)
    assert to.anneal(knapsacks(items=40), **saving).solutions.equal(expected.solutions)


@pytest.mark.parametrize("make", [potts, knapsacks])
def test_the_kernel_as_plain_python_stays_within_its_arrays(make, monkeypatch):
    def interpreted(task, job, rows, **_):
        with np.errstate(all="ignore"):
            for chain, row in enumerate(rows.numpy()):
                task(map_tensors(torch.Tensor.numpy, job), row, chain, 0)

    options = RUN | {"steps": 300, "chains": 1, "schedule": 1.0}
    expected = to.anneal(make(), **options)
    monkeypatch.setattr("torchopt.problems.energy.compiled.chains.launch", interpreted)
    found = to.anneal(make(), engine="fused", **options)
    assert np.array_equal(found.history.mean[-1], expected.history.mean[-1])


def test_the_bound_on_a_rise_is_just_above_the_metropolis_threshold():
    for uniform in [0, 1, 2**24 - 1, *np.random.default_rng(0).integers(2**24, size=200).tolist()]:
        threshold = -math.log((uniform + 0.5) / 2**24)
        assert threshold < surely_refused(np.uint64(uniform << 40)) < threshold + 0.07


def test_the_users_function_is_seldom_called():
    calls = []

    def energy(x, *args):
        calls.append(len(x))
        return clashes(x, *args)

    assert to.anneal(potts(energy=energy), **RUN | {"steps": 10**5}).engine == "fused"
    assert sum(calls) < 1000


def test_data_that_a_callback_changes_is_an_error(monkeypatch):
    monkeypatch.setattr("torchopt.problems.energy.compiled.stepper.CHECK_SHARE", math.inf)
    a, b, weights = graph()
    with pytest.raises(to.InputError, match="the energy or its data changed during the run"):
        to.anneal(potts(args=(a, b, weights)), callback=lambda _: weights.add_(1) is None, **RUN)


def test_a_function_that_mixes_chains_is_caught_before_the_run(capsys):
    problem = potts(energy=lambda x, *args: clashes(x, *args) if len(x) == 1 else x.sum(1))
    assert to.anneal(problem, **RUN | {"steps": 20}).engine == "tensor"
    assert "but its compiled form gives" in capsys.readouterr().err
    with pytest.raises(to.InputError, match="cannot be compiled for the fused engine: for one"):
        to.anneal(problem, engine="fused", **RUN)


def test_a_false_best_state_gives_way_to_the_true_one(monkeypatch):
    monkeypatch.setattr("torchopt.problems.energy.compiled.stepper.CHECK_SHARE", math.inf)
    advance, records = Chains.advance, []

    def faulty(chains, *args):
        counters = advance(chains, *args)
        if records:
            chains.population.best_states.fill_(0), chains.population.best_energies.sub_(100)
        return counters

    monkeypatch.setattr(Chains, "advance", faulty)
    result = to.anneal(potts(), callback=records.append, **RUN)
    assert result.value == records[0].best == result.history.best.min() < potts().evaluate([0] * 6)


def test_what_numba_cannot_compile_still_runs_and_says_why(capsys):
    def energy(x):
        return sum(float(str(bit)) for bit in x)

    result = to.anneal(
        to.Energy(energy, Flip(), random_bits(5), batched=False), **RUN | {"steps": 40}
    )
    assert (result.engine, result.value) == ("tensor", 0)
    line = energy.__code__.co_firstlineno + 1
    assert f"Numba cannot compile it at test_stepper.py, line {line}" in capsys.readouterr().err


def test_a_function_of_one_state_passed_as_batched_names_the_option():
    with pytest.raises(to.InputError, match="pass batched=False"):
        to.anneal(to.Energy(lambda x: int(x @ x), Flip(), random_bits(5)), **RUN)


def every_stage(x):
    """Return an energy with a scan, a maximum and a read of the state by the state."""
    return x.cumsum(2).amax((1, 2)) + x.gather(2, (6 * x[..., :1]).long()).sum((1, 2))


def grid():
    entries = torch.rand(5, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    exact = (1024 * entries).floor() / 1024  # lanes add in another order, which must not show
    return to.Energy(every_stage, Swap(), random_arrangements(exact))


def in_plain_python():
    return to.Energy(lambda x: -abs(x[0] - 2 * x[3]) + x[1], Flip(), random_bits(5), batched=False)


def in_a_line():
    def lengths(order, a, b, weights):
        places = order.argsort(1)
        return (weights * (places[:, a] - places[:, b]).abs()).sum(1)

    start = to.proposals.random_permutations(50)
    return to.Energy(lengths, to.proposals.Reversal(), start, args=graph(50, 90))


@pytest.mark.gpu
@pytest.mark.parametrize("make", [potts, knapsacks, grid, in_plain_python, in_a_line])
def test_a_gpu_gives_the_cpus_run(make):
    options = RUN | {"steps": 600, "chains": 40, "engine": "fused"}
    expected, found = (
        to.anneal(make(), **options),
        to.anneal(make(), **options | {"device": "cuda"}),
    )
    assert found.device == "cuda:0"
    assert found.solutions.equal(expected.solutions)
