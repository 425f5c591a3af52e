"""What real campaigns need: fixed and shared settings, known outcomes, lost runs and typos."""

import re
from pathlib import Path

import pandas as pd
import pytest

from tests.bayes.examples import SQUARE, bowl, uniform
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Categorical, Conditional, Mixture, Real, SpaceExhaustedError

KINDS = {
    "rate": Real(1e-3, 1, log=True),
    "heat": Real(20, 80, step=5),
    "solvent": Categorical(["DMF", "THF", "water"], retired=["DMF"]),
    "dose": Conditional((0, 1), when={"solvent": "THF"}),
    **dict.fromkeys("abc", (0, 1)),
}
PRICES = [{"x": x, "price": 48 if x in (5, 6) else 10 + x} for x in range(12)]


def test_the_other_parameters_suit_a_fixed_one_even_where_it_is_bad(device):
    optimizer = BayesOptimizer(SQUARE, criterion="ei", seed=0, device=device)
    for x, y in uniform(16, 2).tolist():
        optimizer.tell({"x": x, "y": y}, (y - x) ** 2 + 3 * (x - 0.2) ** 2)
    for _ in range(4):
        point = optimizer.ask(fixed={"x": 0.8})
        optimizer.tell(point, (point["y"] - 0.8) ** 2 + 3 * 0.6**2)
    assert point == {"x": 0.8, "y": pytest.approx(0.8, abs=0.03)}
    assert optimizer.ask()["x"] < 0.5


@pytest.mark.parametrize("fixed", [{"rate": 0.0123, "heat": 42.5}, {"dose": 0.5, "a": 0.9}])
def test_fixed_values_are_kept_exactly_in_the_design_and_after_it(fixed):
    optimizer = BayesOptimizer(KINDS, constraints=[Mixture(list("abc"))], initial=3, seed=0)
    for _ in range(2):
        for point in optimizer.ask(3, fixed=fixed):
            assert point | fixed == point
            assert point["a"] + point["b"] + point["c"] == pytest.approx(1)
            optimizer.tell(point, point["b"])
    assert optimizer.history["b"].nunique() > 2


@pytest.mark.parametrize("shared", [["a", "solvent"], ["dose", "heat"]])
def test_values_of_any_kind_are_shared_within_the_constraints(shared):
    constraints = [Mixture(list("abc"), at_most=2), lambda heat, rate: heat * rate - 30]
    optimizer = BayesOptimizer(KINDS, constraints=constraints, initial=3, criterion="ei", seed=0)
    for _ in range(2):
        batch = optimizer.ask(3, shared=shared)
        assert all(len({p[name] for p in batch if name in p}) <= 1 for name in shared)
        for point in batch:
            assert (
                sorted(point[name] for name in "abc")[0]
                == 0
                >= constraints[1](point["heat"], point["rate"])
            )
            optimizer.tell(point, point["b"] + point["rate"])


def test_a_batch_shares_a_good_value_and_varies_the_rest():
    optimizer = BayesOptimizer(SQUARE, criterion="ei", seed=0)
    optimizer.run(bowl, 10)
    batch = pd.DataFrame(optimizer.ask(3, shared=["x"]))
    assert batch["x"].unique() == pytest.approx([0.3], abs=0.1)
    assert batch["y"].is_unique


def test_sharing_every_parameter_leaves_one_point(capsys):
    optimizer = BayesOptimizer({"x": (0, 1)}, criterion="ei", seed=0)
    optimizer.run(lambda x: x, 7)
    assert len(optimizer.ask(2, shared=["x"])) == 1
    assert "only 1 of 2 points" in capsys.readouterr().err


def test_a_shared_value_leaves_enough_candidates_for_the_batch():
    pool = [{"oven": oven, "y": y} for oven in range(9) for y in range(5 if oven == 7 else 3)]
    optimizer = BayesOptimizer(candidates=pool, seed=0)
    assert [point["oven"] for point in optimizer.ask(4, shared="oven")] == [7] * 4
    assert len({point["oven"] for point in optimizer.ask(3, shared="oven")} - {7}) == 1
    assert len(optimizer.pending) == 7
    optimizer.ask(fixed={"oven": 7})
    with pytest.raises(SpaceExhaustedError):
        optimizer.ask(fixed={"oven": 7})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"haet": 40}}, "did you mean 'heat'"),
        ({"shared": ["haet"]}, "did you mean 'heat'"),
        ({"fixed": {"heat": 400}}, "cannot fix 'heat' at 400: it takes numbers from 20 to 80"),
        ({"fixed": {"solvent": "DMF"}}, "retired"),
        ({"fixed": ["heat"]}, "must be a dict"),
        ({"fixed": {"a": 0.7, "b": 0.7}}, r"a \+ b \+ c = 1; a = 0.7; b = 0.7"),
        ({"fixed": {"solvent": "water", "dose": 0.5}}, "no point of the space"),
    ],
)
def test_a_bad_ask_is_refused_and_leaves_nothing_pending(options, message):
    optimizer = BayesOptimizer(KINDS, constraints=[Mixture(list("abc"))])
    with pytest.raises(InputError, match=message):
        optimizer.ask(2, **options)
    assert not optimizer.trials


@pytest.mark.parametrize("space", [None, {"x": range(12)}])
def test_a_limit_on_a_column_of_the_candidates_needs_no_measurement(space, tmp_path):
    goal = {"direction": {"yield": "maximize"}, "require": {"price": (None, 40)}}
    first = BayesOptimizer(space, candidates=PRICES, storage=tmp_path / "runs", **goal)
    first.tell({"x": 6}, 99)
    first.tell_table([{"x": 0, "yield": 5}, {"x": 1, "yield": None, "price": 11}])
    again = BayesOptimizer(storage=tmp_path / "runs", criterion="ei")
    best = again.run(lambda x: 50 - (x - 5.9) ** 2, 8)
    assert sorted(again.history["x"]) == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11]
    assert (best.point, best.outcomes["price"]) == ({"x": 7}, 17)
    assert again.trials[1].status == "done" != again.trials[2].status
    assert again.predict({"x": 5})["price"] == (48, 48, 48)


def test_a_listed_price_can_be_minimised_subject_to_a_measured_limit():
    pool = [row | {"yield": None} for row in PRICES]
    goal = {"direction": {"price": "minimize"}, "require": {"yield": (44, None)}}
    best = BayesOptimizer(candidates=pool, seed=0, **goal).run(lambda x: 10 * x, 9)
    assert (best.point, best.value) == ({"x": 7}, 17)


def test_a_replayed_table_does_not_give_its_objective_away():
    pool = [{"x": x, "yield": x} for x in range(5)]
    optimizer = BayesOptimizer(candidates=pool, direction={"yield": "maximize"})
    optimizer.tell(optimizer.ask(), None)
    assert not optimizer.trials[0].outcomes


@pytest.mark.parametrize("results", [["lost"], [OSError("power cut"), "lost"], [None]])
def test_a_lost_run_is_tried_again_but_a_failed_one_is_not(results, tmp_path):
    first = BayesOptimizer({"x": range(11)}, storage=tmp_path / "runs")
    first.tell_table([{"x": x, "value": (x - 5) ** 2} for x in (0, 1, 3, 7, 9, 10)])
    for result in results:
        first.tell({"x": 5}, result)
    again, is_lost = BayesOptimizer(storage=tmp_path / "runs", criterion="ei"), "lost" in results
    assert again.history["status"].tolist()[6:] == ["lost" if is_lost else "failed"]
    assert (again.ask() == {"x": 5}) == is_lost
    (copy := BayesOptimizer({"x": range(11)})).tell_table(first.history)
    assert copy.history["status"].equals(first.history["status"])


def test_a_result_that_looks_mistyped_is_logged_by_row_and_kept(caplog):
    optimizer = BayesOptimizer({"x": (0, 9)})
    optimizer.tell_table({"x": range(6), "value": [31, 48, 652, 40, 56, 62]})
    assert "row 3 of the table: column 'value': check 652" in caplog.text
    assert optimizer.history["value"].max() == 652


def test_an_optimiser_shows_only_what_the_manual_shows():
    manual = "".join(
        page.read_text("utf-8") for page in Path(__file__).parents[2].glob("docs/*.md")
    )
    public = [name for name in dir(BayesOptimizer(SQUARE)) if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"(opt\.|`){name}\b", manual)] == []
