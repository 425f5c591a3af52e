import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.bayes.examples import SQUARE, bowl, stream
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import (
    Categorical,
    Conditional,
    Integer,
    Linear,
    Mixture,
    Ordinal,
    Real,
    SpaceExhaustedError,
)
from torchopt.bayes.acquisitions.two_step import TwoStep
from torchopt.bayes.space import Space
from torchopt.bayes.space.region import Region

MIXED = {
    "rate": Real(1e-5, 1, log=True),
    "dose": Real(0, 1, step=0.1),
    "layers": range(1, 9),
    "width": Integer(4, 512, log=True),
    "solvent": ["water", "oil", "acid"],
    "fixed": (2.5, 2.5),
}


def mixed_loss(rate, dose, layers, width, solvent, fixed):
    smooth = (math.log10(rate) + 3) ** 2 / 4 + math.log2(width / 64) ** 2 / 9
    return smooth + 4 * (dose - 0.3) ** 2 + (layers - 6) ** 2 / 9 + (solvent != "oil")


@pytest.fixture
def scans(monkeypatch):
    """One entry for each time that two-step values are computed."""
    calls, original = [], TwoStep.rough_values
    monkeypatch.setattr(TwoStep, "rough_values", lambda *a: calls.append(1) or original(*a))
    return calls


@given(st.lists(st.floats(0, 1), min_size=7, max_size=7))
def test_a_repaired_point_survives_decoding(coordinates):
    space = Space(MIXED)
    unit = Region(space, torch.device("cpu")).repair(
        torch.tensor([coordinates], dtype=torch.float64)
    )
    point = space.decode_rows(unit)[0]
    assert torch.allclose(space.encode([point]), unit)
    assert point["dose"] == round(point["dose"], 1)
    assert [type(value) for value in point.values()] == [float, float, int, int, str, float]


def test_a_mixed_space_is_solved_by_two_step_ei(scans, device):
    best = BayesOptimizer(MIXED, budget=35, seed=0, device=device).run(mixed_loss)
    assert best.value < 0.15
    assert len(scans) == 35 - 10 - 1


@pytest.mark.parametrize("step", [None, 0.02])
def test_a_mixture_keeps_its_sum(step, scans, device):
    target = {"a": 0.1, "b": 0.5, "c": 0.4, "d": 0.0}
    space = dict.fromkeys(target, Real(0, 1, step=step))
    optimizer = BayesOptimizer(
        space, constraints=[Mixture(target)], budget=20, seed=0, device=device
    )
    best = optimizer.run(lambda **point: math.dist(point.values(), target.values()) ** 2)
    assert optimizer.history[list(target)].sum(axis=1).tolist() == pytest.approx([1] * 20, abs=1e-9)
    assert best.value < 2e-3
    assert scans


def test_an_optimum_on_a_linear_constraint_is_found():
    below = Linear({"x": 1, "y": 1}, high=0.5)
    optimizer = BayesOptimizer(SQUARE, constraints=[below], budget=14, seed=0)
    assert optimizer.run(bowl).point == pytest.approx({"x": 0.1, "y": 0.4}, abs=0.01)
    assert optimizer.history.eval("x + y").max() <= 0.5 + 1e-9


def test_samples_satisfy_several_constraints_on_every_kind_of_number():
    constraints = [
        Linear({"rate": 10, "dose": 1, "fixed": 1}, low=3, high=3.5),
        Linear({"layers": 20, "width": 1}, low=200, high=200),
        Linear({"dose": 10, "layers": -1}, high=0),
    ]
    space = Space(MIXED, constraints)
    table = pd.DataFrame(
        space.decode_rows(Region(space, torch.device("cpu")).sample(200, stream()))
    )
    assert table.eval("10 * rate + dose + fixed").between(3 - 1e-9, 3.5 + 1e-9).all()
    assert table.eval("20 * layers + width == 200 and 10 * dose <= layers + 1e-9").all()
    assert len(table.drop_duplicates()) > 100


def test_a_small_space_is_never_repeated_and_says_when_it_is_exhausted(capsys):
    optimizer = BayesOptimizer({"n": range(4), "kind": ["a", "b"]}, budget=20, seed=0)
    optimizer.run(lambda n, kind: n + (kind == "a"))
    assert len(optimizer.history) == len(optimizer.history.drop_duplicates(["n", "kind"])) == 8
    assert "exhausted" in capsys.readouterr().err
    with pytest.raises(SpaceExhaustedError):
        optimizer.ask()


def test_a_small_noisy_space_is_repeated():
    optimizer = BayesOptimizer({"n": range(3)}, noise="unknown", budget=8, seed=0)
    optimizer.run(lambda n: n + len(optimizer.trials) % 2)
    assert len(optimizer.history) == 8


def test_a_noisy_batch_that_is_larger_than_the_space_is_filled_with_replicates():
    optimizer = BayesOptimizer({"base": ["a", "b", "c", "d"]}, noise=1.0, seed=0)
    optimizer.tell({"base": "d"}, None)
    assert sorted(point["base"] for point in optimizer.ask(6)) == list("aabbcc")


def test_a_pool_gives_its_own_rows_once_each(scans, device):
    rows = [{"x": i % 17 / 17, "y": i % 13 / 13, "kind": "ab"[i % 2]} for i in range(221)]
    optimizer = BayesOptimizer(candidates=pd.DataFrame(rows), budget=20, seed=0, device=device)
    best = optimizer.run(lambda x, y, kind: bowl(x, y))
    assert best.value == min(bowl(row["x"], row["y"]) for row in rows)
    assert len({rows.index(trial.point) for trial in optimizer.trials}) == 20
    assert scans


@pytest.mark.parametrize("levels", [[0, 1 / 3, 2 / 3, 1], [0.3, 1 / 3, 11 / 30, 0.4]])
def test_a_row_that_was_written_down_rounded_is_not_proposed_again(levels):
    optimizer = BayesOptimizer(candidates={"x": levels}, seed=0)
    optimizer.tell_table([{"x": round(x, 2), "value": x} for x in levels[1:3]])
    first, second = optimizer.ask(4)
    assert sorted([first["x"], second["x"]]) == [levels[0], levels[3]]


def test_pandas_arguments_go_by_their_labels():
    table = pd.DataFrame(
        {"x": [0.1, 0.5, 0.9], "y": [0.2, 0.8, 0.4], "value": [1, 2, 3]}, list("abc")
    )
    for form in (dict(table) | {"value": table["value"][::-1]}, table.set_index(["y", "x"])):
        optimizer = BayesOptimizer(SQUARE, lengthscale=pd.Series({"y": 0.3, "x": 0.2}))
        optimizer.tell_table(form)
        assert optimizer.history[list(table)].values.tolist() == table.values.tolist()
    assert optimizer.model.covar_module.base_kernel.lengthscale[0].tolist() == pytest.approx(
        [0.2, 0.3]
    )


def test_a_space_of_one_point_gives_that_point():
    optimizer = BayesOptimizer({"x": (2, 2)}, budget=3)
    assert optimizer.run(lambda x: x).point == {"x": 2}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Space({"x": (2, 1)}), r"'x': low \(2.0\) is above high"),
        (lambda: Space({"x": (0, math.inf)}), "'x': high must be finite"),
        (lambda: Space({"x": [0, 1]}), "a range or two choices"),
        (lambda: Space({"x": (0, 1, 2)}), "'x': expected"),
        (lambda: Space({}), "expected a space"),
        (lambda: Real(0, 1, log=True), "above 0"),
        (lambda: Integer(0, 2.5), "whole number"),
        (lambda: Categorical(["a", "a"]), "twice"),
        (lambda: Space(MIXED).check(dict.fromkeys(MIXED, 1)), "'solvent' must be one of"),
        (lambda: Space(MIXED, [Linear({"solvent": 1}, high=1)]), "categorical"),
        (lambda: Space(SQUARE, [Mixture(["x", "z"])]), "unknown parameter 'z'"),
        (lambda: Linear({"x": 1}), "needs low, high or both"),
        (lambda: BayesOptimizer(SQUARE, constraints=[Mixture(["x", "y"], 3)]), r"x \+ y = 3"),
        (lambda: BayesOptimizer(candidates=[]), "no candidates"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()


KERNELS = {
    "degree": Conditional(range(2, 5), when={"kernel": "poly"}),
    "kernel": ["linear", "rbf", "poly"],
    "shift": Conditional([False, True], when={"degree": (3, 4)}),
}


def test_a_conditional_space_has_only_its_different_points():
    optimizer = BayesOptimizer(KERNELS, budget=20, seed=0)
    optimizer.run(lambda kernel, degree=0, shift=False: len(kernel) + degree + shift / 2)
    sizes = sorted(len(trial.point) for trial in optimizer.trials)
    assert sizes == [1, 1, 2, 3, 3, 3, 3]
    with pytest.raises(InputError, match="no value for 'degree'"):
        optimizer.tell({"kernel": "poly"}, 1)


def test_a_conditional_parameter_is_tuned_only_where_it_exists():
    space = {"kind": ["flat", "bowl"], "x": Conditional((0, 1), when={"kind": ["bowl"]})}
    optimizer = BayesOptimizer(space, budget=10, seed=0)
    best = optimizer.run(lambda kind, x=None: 0.5 if x is None else (x - 0.3) ** 2)
    assert best.point["x"] == pytest.approx(0.3, abs=0.02)
    assert (optimizer.history["kind"] == "flat").sum() == 1
    assert len(optimizer.plot("effects").axes) == 2


def test_ordered_levels_obey_constraints():
    space = {
        "dose": Ordinal([10, 0.5, 1, 2.5]),
        "x": (0, 1),
        "grade": Ordinal(["low", "mid", "top"]),
    }
    limit = Linear({"dose": 1, "x": 1}, 1.2, 3)
    optimizer = BayesOptimizer(space, constraints=[limit], direction="maximize", budget=10, seed=0)
    best = optimizer.run(lambda dose, x, grade: dose + x / 2 + (grade == "mid"))
    assert set(optimizer.history["dose"]) <= {0.5, 1, 2.5}
    assert optimizer.history.eval("dose + x").between(1.2 - 1e-9, 3 + 1e-9).all()
    assert best.point == {"dose": 2.5, "x": pytest.approx(0.5, abs=0.01), "grade": "mid"}
    with pytest.raises(InputError, match="no point of the space"):
        BayesOptimizer(space, constraints=[Linear({"dose": 1, "x": 1}, 4, 9)])


@pytest.mark.parametrize("heat", [(0, 1), Real(0, 1, step=0.1)])
def test_a_retired_choice_is_data_but_is_not_proposed(heat):
    space = {"heat": heat, "solvent": Categorical(["DMF", "THF", "water"], retired=["DMF"])}
    optimizer = BayesOptimizer(space, direction="maximize", initial=0, seed=0)
    for x in 0, 0.2, 0.5, 0.7, 1:
        optimizer.tell({"heat": x, "solvent": "DMF"}, 1.1 - 4 * (x - 0.7) ** 2)
    optimizer.tell({"heat": 0.1, "solvent": "THF"}, -0.5)
    assert "DMF" not in [point["solvent"] for point in optimizer.ask(3)]
    assert optimizer.predict({"heat": 0.7, "solvent": "DMF"}).mean == pytest.approx(1.1, abs=0.1)
    assert optimizer.recommend().point["solvent"] == "THF"


def test_a_label_names_a_candidate_and_is_not_modelled():
    pool = [{"name": f"L{i}", "size": i, "angle": i * i % 7} for i in range(12)]
    optimizer = BayesOptimizer(candidates=pool, label="name", budget=4, seed=0)
    optimizer.tell({"name": "L3"}, 9.0)
    optimizer.run(lambda name, size, angle: size)
    assert optimizer.model.train_inputs[0].shape[-1] == 2
    assert all(trial.point in pool for trial in optimizer.trials)
    assert optimizer.history["name"].iloc[0] == "L3"
    with pytest.raises(InputError, match="no candidate has the label 'L99'"):
        optimizer.tell({"name": "L99"}, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"degree": Conditional((0, 1), {"kernal": "poly"})}, "did you mean 'kernel'"),
        ({"degree": Conditional((0, 1), {"kernel": "cubic"})}, "not 'cubic'"),
        ({"kernel": Conditional(["poly"], {"shift": True})}, "circle"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        BayesOptimizer(KERNELS | change)
