import math

import pandas as pd
import pytest
import torch
from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
from botorch.models import ModelListGP, SingleTaskGP
from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning

from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Conditional, Ordinal
from torchopt.bayes.acquisitions.hypervolume import HypervolumeImprovement, Objective, open_cells
from torchopt.bayes.models.adapters import exact_posterior
from torchopt.bayes.models.warps import Warp
from torchopt.bayes.space.goal import Goal

pytestmark = pytest.mark.filterwarnings("ignore::botorch.exceptions.BotorchWarning")

SQUARE = {"x": (0, 1), "y": (0, 1)}
TRADE = {"gain": "maximize", "cost": "minimize"}


def lab(x, y):
    """Return outcomes whose front is y = 0.3. With a purity of 95, the best gain is 0.5."""
    waste = (y - 0.3) ** 2
    return {"gain": x - waste, "cost": x * x + waste, "purity": 100 - 10 * x}


def optimizer(direction, budget=None, **options):
    return BayesOptimizer(SQUARE, direction=direction, budget=budget, seed=0, **options)


@pytest.mark.parametrize("targets", [(None, None), (None, None, None), (0.4,), (None, 0.4)])
@pytest.mark.parametrize("fills_front", [False, True])
def test_the_criterion_is_botorchs_and_handles_targets(targets, fills_front):
    stream = torch.Generator().manual_seed(0)
    x, y, points = (torch.rand(n, 3, generator=stream).double() for n in (8, 8, 5))
    models = [
        SingleTaskGP(x, y[:, [k]], outcome_transform=None).eval() for k in range(len(targets))
    ]
    straight = Warp.linear(*x.new_tensor([[0.0], [1.0]]))
    objectives = [
        Objective(exact_posterior(m), straight, t) for m, t in zip(models, targets, strict=True)
    ]

    def utility(y):
        parts = [y[..., k] if t is None else -(y[..., k] - t).abs() for k, t in enumerate(targets)]
        return torch.stack(parts, -1)

    low, high = corners = open_cells(objectives, utility(y), fills_front)
    ours = HypervolumeImprovement(objectives, corners, x, y[:, 0]).score(points).exp()
    if any(targets):
        law = ModelListGP(*models).posterior(points[:, None])
        normals = torch.randn(100_000, 5, 1, len(targets), generator=stream).double()
        draws = utility(law.mean + law.variance.sqrt() * normals)
        gains = (draws.minimum(high) - low).relu().prod(-1).sum(-1)
        assert ((ours - gains.mean(0)).abs() < 4 * gains.std(0) / 100_000**0.5).all()
    else:
        reference = low.amin(0)
        cells = FastNondominatedPartitioning(reference, utility(y))
        theirs = ExpectedHypervolumeImprovement(ModelListGP(*models), reference.tolist(), cells)
        torch.testing.assert_close(ours, theirs(points[:, None]), rtol=1e-5, atol=0)


@pytest.mark.parametrize(("floor", "binds"), [(-2.0, True), (-1e9, False)])
def test_a_limit_on_an_objective_is_the_reference_point_unless_it_is_far_off(floor, binds):
    straight = Warp.linear(*torch.tensor([[0.0], [1.0]]))
    cost = Goal({"cost": "minimize"}, {"cost": (None, -floor)}).objectives[0]

    def reference(*floor):
        objectives = [Objective(None, straight, None, *first) for first in (floor, ())]
        return open_cells(objectives, torch.eye(2), False)[0].amin(0).tolist()

    first, second = reference()
    assert reference(cost.least_utility) == [floor if binds else first, second]


def test_the_front_is_found_and_spread_within_the_limits():
    search = optimizer(TRADE, 16, require={"purity": (92, None)})
    front = search.run(lab)
    assert list(front) == ["x", "y", "gain", "cost", "purity"]
    assert front["gain"].is_monotonic_decreasing
    assert front["cost"].is_monotonic_decreasing
    assert ((front["y"] - 0.3).abs() < 0.1).sum() >= 7
    assert front["x"].min() < 0.15 < 0.7 < front["x"].max() <= 0.8
    with pytest.raises(InputError, match="see pareto"):
        _ = search.best
    for name, truth in lab(0.5, 0.3).items():
        assert search.predict({"x": 0.5, "y": 0.3})[name].mean == pytest.approx(truth, rel=0.1)
    drawn = search.plot("pareto").axes[0].collections[-1].get_offsets()
    assert drawn.tolist() == front[["gain", "cost"]].values.tolist()
    assert search.about("cost").plot("effects").axes[0].get_ylabel() == "cost"


@pytest.mark.parametrize("limits", [(95, None), (95, 95.5)])
def test_the_best_trial_meets_the_limits(limits):
    search = optimizer({"gain": "maximize"}, 14, require={"purity": limits})
    best = search.run(lambda x, y: {k: v for k, v in lab(x, y).items() if k != "cost"})
    assert 0.48 < best.value <= 0.5
    assert best.outcomes["purity"] >= 95
    assert search.recommend().point == best.point
    assert search.plot().axes[0].lines[1].get_ydata()[-1] == best.value


def test_a_criterion_still_chooses_under_limits():
    calls = []

    def greedy(step):
        calls.append(step)
        return step.log_ei

    search = optimizer("maximize", 6, require={"load": (None, 0.7)}, criterion=greedy, initial=5)
    search.run(lambda x, y: {"value": x + y, "load": x})
    assert calls


@pytest.mark.parametrize("criterion", ["two_step_ei", "lookahead", "iago", lambda step: step.mean])
def test_several_objectives_refuse_a_criterion_that_they_would_not_use(criterion):
    with pytest.raises(InputError, match="needs one outcome"):
        optimizer(TRADE, 20, criterion=criterion)
    assert "one-step expected hypervolume improvement" in repr(optimizer(TRADE, 20))


def test_limits_targets_and_conditions_work_on_each_device(device):
    space = {"kind": ["a", "b"], "x": Conditional((0, 1), {"kind": "b"}), "y": Ordinal([0, 0.3, 1])}
    rows = [{"kind": "b", "x": x, "y": y} for x, y in [(0.1, 0), (0.9, 1), (0.3, 0.3), (0.7, 0)]]
    for direction in {"gain": "maximize"}, {"gain": "maximize", "cost": 0.2}:
        options = {"require": {"purity": (95, None)}, "initial": 0, "seed": 0, "device": device}
        search = BayesOptimizer(space, direction=direction, **options)
        search.tell_table(
            [row | lab(row["x"], row["y"]) for row in rows]
            + [{"kind": "a", "y": 0, "gain": -1, "purity": 80}]
        )
        point = search.ask()
        assert point["kind"] == "b"
        assert 0.2 < point["x"] < 0.6


def test_a_target_is_reached():
    best = optimizer({"viscosity": 40.0}, 10).run(lambda x, y: 10 + 50 * x + 20 * y * y)
    assert best.value == pytest.approx(40, abs=0.1)


def test_there_is_no_best_trial_if_none_meets_the_limits():
    search = optimizer("minimize", 6, require={"load": (None, -1)})
    assert search.run(lambda x, y: {"value": x, "load": 1.0}) is None
    assert search.pareto.empty
    with pytest.raises(InputError, match="no trial has met the limits"):
        _ = search.best


def test_missing_outcomes_are_data_but_not_on_the_front_and_survive_a_file(tmp_path):
    search = optimizer(TRADE, initial=0, noise={"cost": 0.01})
    search.tell({"x": 0.9, "y": 0.3}, {"gain": 0.9}, notes="no invoice yet")
    search.tell({"x": 0.1, "y": 0.1}, {"gain": 0.1, "cost": 0.1})
    search.tell({"x": 0.5, "y": 0.9}, {"gain": math.nan, "cost": 0.6})
    search.tell({"x": 0.2, "y": 0.6}, {"gain": None})
    assert len({tuple(point.values()) for point in search.ask(2)}) == 2
    assert search.history["status"].tolist() == ["done"] * 3 + ["failed"] + ["pending"] * 2
    assert search.pareto.index.tolist() == [2]
    assert [len(search.about(name).model.train_targets) for name in TRADE] == [2, 2]
    (copy := optimizer(TRADE)).tell_trials(search.trials)
    assert copy.trials == search.trials
    with pytest.raises(InputError, match="unknown outcome 'gain'"):
        optimizer("minimize").tell_trials(search.trials)
    search.history.to_csv(tmp_path / "runs.csv")
    for table in search.history, tmp_path / "runs.csv":
        other = optimizer(TRADE)
        other.tell_table(table, noise={"cost": "cost noise"})
        pd.testing.assert_frame_equal(other.history, search.history)


@pytest.mark.parametrize(
    ("options", "told", "message"),
    [
        ({"direction": {"gain": "maximise"}}, 1, "did you mean 'maximize'"),
        ({"direction": {"x": "maximize"}}, 1, "both a parameter and an outcome"),
        ({"direction": TRADE, "require": {"purity": 95}}, 1, r"must be \(low, high\)"),
        ({"direction": TRADE, "require": {"purity": (9, 5)}}, 1, "in order"),
        ({"direction": TRADE, "noise": 0.1}, 1, "dict with the noise"),
        ({"direction": TRADE}, 1.0, "expected a dict"),
        ({"direction": TRADE}, {"gian": 1}, "did you mean 'gain'"),
    ],
)
def test_bad_goals_and_results_are_refused(options, told, message):
    with pytest.raises(InputError, match=message):
        optimizer(**options).tell({"x": 0, "y": 0}, told)


def test_a_model_of_some_trials_keeps_a_narrow_peak_and_repeats_none():
    levels = [(x / 10, y / 10) for x in range(11) for y in range(11)]
    rows = [{"x": x, "y": y, "value": x + 3 * ((x, y) == (0.2, 0.7))} for x, y in levels]
    pool = [{"x": x, "y": y} for x, y in levels]
    search = optimizer("maximize", candidates=pool, max_observations=30)
    search.tell_table(rows[1:])
    seen = search.model.train_inputs[0].tolist()
    assert len(seen) == 30
    assert [0.2, 0.7] in seen
    assert search.ask() == pool[0]
