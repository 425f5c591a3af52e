"""Declared variables, through the public interface. The tensor engine spares compiling."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import torchopt as to
from torchopt.problems.energy.variables.layout import Layout
from torchopt.variables import Arrangement, Bits, Integers, Labels, Permutation, Reals, Spins

QUICK = {"steps": 120, "chains": 32, "seed": 0, "engine": "tensor"}
TIMES = torch.tensor([[3, 9], [8, 2], [4, 5], [7, 1]])


def finishing_times(order, machine, times):
    """Return the sum of the jobs' ends, when each machine takes its jobs in the given order."""
    on = torch.nn.functional.one_hot(machine.gather(1, order), 2)
    return ((on * times[order]).cumsum(1) * on).sum((1, 2))


def shop(energy=finishing_times, **options):
    variables = {"order": Permutation(4), "machine": Labels(4, 2)}
    return to.Energy(energy, variables, args=(TIMES,), **options)


def shop_optimum(is_allowed=lambda machine: True):
    orders, machines = itertools.permutations(range(4)), itertools.product(range(2), repeat=4)
    pairs = torch.tensor(list(itertools.product(orders, filter(is_allowed, machines))))
    return int(finishing_times(pairs[:, 0], pairs[:, 1], TIMES).min())


@pytest.mark.parametrize(
    ("variable", "wanted"),
    [
        (Bits((2, 2)), [[1, 0], [0, 1]]),
        (Bits(()), 1),
        (Spins(3, fixed={-1: -1}), [1, 1, -1]),
        (Labels(3, [2, 5, 1]), [1, 4, 0]),
        (Integers(2, -50, [50, 3]), [-17, 3]),
        (Integers(1, 2**40, 2**40 + 9), [2**40 + 4]),
        (Reals(2, 0, 1), [0.0, 1.0]),
        (Permutation((2, 3), fixed={(0, 1): 2}), [[1, 2, 0], [2, 1, 0]]),
        (Arrangement([[0.5, 2], [2, 7]]), [[7, 2], [0.5, 2]]),
        (Permutation(1), [0]),
        (Bits(2, fixed={0: 1, 1: 0}), [1, 0]),
    ],
)
def test_each_kind_reaches_a_wanted_value(variable, wanted, device):
    wanted = torch.tensor(wanted, dtype=variable.dtype)
    problem = to.Energy(
        lambda x, y: (x - y).abs().reshape(len(x), -1).sum(1), variable, args=(wanted,)
    )
    result = to.anneal(problem, device=device, **QUICK)
    assert result.solution.dtype == variable.dtype
    assert result.solution.equal(wanted)


@pytest.mark.parametrize(
    ("variable", "count"),
    [
        (Spins(3, fixed={0: 1}), 4),
        (Labels(2, [2, 3]), 6),
        (Integers(2, -1, 1), 9),
        (Permutation((2, 3), fixed={(1, 0): 2}), 12),
        (Arrangement([0, 0, 1, 1, 2], fixed={4: 0}), 12),
        (Arrangement([[0, 1], [1, 1], [2, 3]], dim=0), 18),
    ],
)
def test_starts_are_uniform_over_the_counted_states(variable, count):
    layout = Layout(variable)
    starts = layout.as_states(layout.random(3000, torch.Generator().manual_seed(0)))
    counts = starts.unique(dim=0, return_counts=True)[1]
    assert len(counts) == count == round(math.exp(layout.log_count()))
    assert chisquare(counts).pvalue > 1e-4
    assert layout.as_states(layout.extremes()).shape == (2, *variable.shape)


@pytest.mark.parametrize("strategy", ["independent", "batch", "tempering", "population"])
def test_named_variables_give_a_dict_that_goes_back_in(strategy):
    problem = shop(constraints={"busy": lambda order, machine, times: machine.sum(1) - 1})
    result = to.anneal(problem, strategy=strategy, **QUICK)
    assert result.value == shop_optimum(lambda machine: sum(machine) <= 1)
    assert list(result.solution) == ["order", "machine"]
    assert result.solutions["order"].shape[1:] == (4,)
    assert problem.evaluate(result.solution) == problem.evaluate(result.labelled) == result.value
    for initial in result.solution, [result.labelled] * 2, result.solutions:
        again = to.anneal(problem, initial=initial, steps=0, engine="tensor")
        assert again.value == result.value


def test_parameters_with_the_variables_names_may_come_in_any_order():
    def swapped(machine, order, times):
        return finishing_times(order, machine, times)

    assert to.anneal(shop(swapped), **QUICK).value == shop_optimum()
    with pytest.raises(to.InputError, match=r"takes \(machine, times\), but the variables are"):
        shop(constraints={"busy": lambda machine, times: machine.sum(1) - 1})


def test_a_plain_function_gets_each_variable_as_an_array_of_its_own_type():
    def energy(pick, shares):
        assert (pick.dtype, shares.dtype, shares.shape) == (np.int64, np.float64, (3, 1))
        return shares[pick, 0] - pick

    problem = to.Energy(
        energy, {"pick": Labels((), 3), "shares": Reals((3, 1), 1, 2)}, batched=False
    )
    result = to.anneal(problem, **QUICK | {"chains": 4})
    assert (result.value, result.solution["pick"].dtype) == (-1, torch.int64)


def test_samples_of_named_variables_follow_the_gibbs_law():
    problem = to.Energy(lambda n, x: n + 2 * x, {"n": Integers((), 0, 3), "x": Reals((), 0, 1)})
    observables = {"n": lambda n, x: n, "x": lambda state: state["x"]}
    options = {"chains": 1000, "burn_in": 150, "thin": 4, "seed": 0, "engine": "tensor"}
    found = to.sample(problem, [2.0], 4, observables=observables, **options).table.iloc[0]
    levels = torch.arange(4.0)
    assert abs(found["n"] - levels @ (-levels / 2).softmax(0)) < 4 * found["n_error"] < 0.15
    assert abs(found["x"] - (1 - 1 / (math.e - 1))) < 4 * found["x_error"] < 0.05


def test_a_checkpoint_resumes_the_same_run_and_refuses_other_bounds(tmp_path):
    def problem(high=9):
        variables = {"x": Reals(3, 0, high), "bits": Bits(4)}
        limit = {"limit": lambda x, bits: 2 - x - bits[:, :3]}
        return to.Energy(lambda x, bits: x.sum(1) + 2 * bits.sum(1), variables, constraints=limit)

    saving = QUICK | {"checkpoint": tmp_path / "run", "checkpoint_every": 0, "chains": 4}
    expected = to.anneal(problem(), **QUICK | {"chains": 4})
    assert to.anneal(problem(), callback=lambda now: now.steps > 20, **saving).steps < 120
    with pytest.raises(to.InputError, match="another problem"):
        to.anneal(problem(8), **saving)
    assert to.anneal(problem(), **saving).values.equal(expected.values)


def test_own_starts_are_used_and_checked():
    def starts(chains, generator):
        return {"order": torch.arange(4).repeat(chains, 1), "machine": torch.ones(chains, 4)}

    assert to.anneal(shop(initial=starts), steps=0, engine="tensor").value == 9 + 11 + 16 + 17
    wrong = to.Energy(lambda x: x.sum(1), Bits(2), lambda chains, _: torch.full((chains, 2), 2))
    with pytest.raises(to.InputError, match=r"\[0\] is 2; expected a whole number from 0 to 1"):
        to.anneal(wrong, **QUICK)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Bits(0), "each length in shape must be a whole number, 1 or more, not 0"),
        (lambda: Bits(2.5), "not 2.5"),
        (lambda: Bits((10**6, 10**6)), "can have 134,217,728 entries"),
        (lambda: Bits(3, fixed=[0, 1]), "fixed must be a dict"),
        (lambda: Bits(3, fixed={3: 1}), r"fixed\[3\] does not fit the shape \[3\]"),
        (lambda: Bits(3, fixed={"a": 1}), "does not fit the shape"),
        (lambda: Bits(3, fixed={1: 2}), r"fixed\[1\] is 2; expected a whole number from 0 to 1"),
        (lambda: Bits(3, fixed={2: 1, -1: 0}), "a second, different value"),
        (lambda: Bits(3, fixed={2: math.nan}), "is NaN"),
        (lambda: Spins(3, fixed={1: 0}), "expected -1 or 1"),
        (lambda: Labels(3, 0), "count must be from 1"),
        (lambda: Labels(3, [2, 2]), r"broadcasts to \[3\]; it has the shape \[2\]"),
        (lambda: Labels(3, 4, near=np.zeros((3, 2))), "for each of the 4 values"),
        (lambda: Labels(3, 2, near=[0, math.nan]), r"near\[1\] is NaN"),
        (
            lambda: Labels(3, 2, edges=[(0, 3)]),
            r"edges\[0, 1\] is 3; expected the number of an entry",
        ),
        (lambda: Labels(3, 2, edges=[0, 1, 2]), r"shape \[pairs, 2\]"),
        (lambda: Integers(2, 0.5, 3), r"low\[0\] is 0.5; expected a whole number"),
        (lambda: Integers(2, 0, 2**60), r"at most 2\*\*53"),
        (lambda: Reals(2, 0, math.inf), "expected a finite number"),
        (lambda: Reals(2, -1e308, 1e308), "rescale the variable"),
        (lambda: Reals(2, [0, 2], 1), "2 is above 1"),
        (lambda: Permutation(3, fixed={0: 1, 2: 1}), "fixed has 2 of the value 1 in one line"),
        (
            lambda: Arrangement([0, 2], fixed={0: 1}),
            "fixed has 1 of the value 1 in one line, which holds 0",
        ),
        (lambda: Arrangement(5), "values must be an array"),
        (lambda: Arrangement(["a", "b"]), "array of real numbers"),
        (lambda: Arrangement([1, 2], dim=1), "dim must be a whole number"),
        (lambda: Arrangement([0.5, 1], near=[0, 1]), "near needs values that are whole"),
        (lambda: to.Energy(len, {}), "dict of variables is empty"),
        (lambda: to.Energy(len, {"x": 3}), "it holds 'x': 3"),
        (lambda: to.Energy(len, [Bits(2)]), "Energy needs variables"),
        (lambda: to.Energy(len, Bits), "Energy needs variables"),
        (lambda: to.Energy(len, to.proposals.Flip()), "and no initial"),
        (lambda: to.Energy(len), "needs either variables"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(declare, message):
    with pytest.raises(to.InputError, match=message):
        declare()


@pytest.mark.parametrize(
    ("solution", "message"),
    [
        ({"order": [0, 1, 2, 3]}, r"the keys \['order', 'machine'\], not \['order'\]"),
        ({"order": [0, 1, 1, 3], "machine": [0] * 4}, "order must hold 1 of the value 2, not 0"),
        ({"order": [0, 1, 2, 3], "machine": [0, 0, 0.5, 0]}, r"machine\[2\] is 0.5"),
        ({"order": [0, 1, 2, 3], "machine": [0] * 3}, r"machine must have the shape \[4\]"),
        ({"order": [0, 1, 2, 3], "machine": [[0] * 4] * 2}, "as many solutions"),
        ([0, 1, 2, 3], "must be a dict"),
    ],
)
def test_a_bad_solution_is_refused_with_its_cause(solution, message):
    with pytest.raises(to.InputError, match=message):
        shop().evaluate(solution)


def test_labels_with_edges_start_a_search_as_regions_and_keep_their_fixed_entries():
    path = [(k, k + 1) for k in range(29)]  # the last two entries touch nothing
    layout = Layout(Labels(32, 3, edges=path, fixed={31: 2}))
    starts = layout.as_states(layout.start(50, torch.Generator().manual_seed(0)))
    assert (starts[:, :30].diff() != 0).sum(1).max() == 2
    assert len(starts.unique(dim=0)) > 40


def test_a_slow_plain_function_is_tried_only_a_few_times_before_a_short_run(monkeypatch):
    calls = []

    def energy(bits):
        calls.append(bits)
        return bits.sum()

    clock = SimpleNamespace(perf_counter=lambda: 0.05 * len(calls))
    monkeypatch.setattr("torchopt.problems.energy.model.time", clock)
    problem = to.Energy(energy, Bits(9), constraints={"some": lambda x: 1 - x.sum()}, batched=False)
    problem.model(torch.device("cpu"), torch.device("cpu"), False, seconds=2.0)
    assert len(calls) <= 13
