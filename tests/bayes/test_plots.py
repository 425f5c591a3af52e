import io
import math

import numpy as np
import pytest

from torchopt import BayesOptimizer, InputError
from torchopt.bayes import Mixture, Real
from torchopt.bayes.diagnostics import cross_validate, effect, grid_view


@pytest.fixture(scope="module")
def line():
    optimizer = BayesOptimizer({"x": (0, 6)}, criterion="two_step_ei", seed=0)
    optimizer.tell_table([{"x": x, "value": math.sin(x)} for x in (0, 0.7, 1.5, 2.2, 3, 3.9, 6)])
    return optimizer


def test_the_landscape_peaks_where_the_optimiser_asks(line):
    view = grid_view(line._campaign, "value")
    assert view.two_step.min() > 0.99 * view.one_step.max()
    point = line.ask()
    line.cancel(point)
    assert view.axes["x"][view.two_step.argmax()] == pytest.approx(point["x"], abs=0.05)


def test_an_effect_brackets_the_truth(line):
    values, (_, low, high) = effect(line._campaign, "value", "x")
    assert ((low - 1e-4 < np.sin(values)) & (np.sin(values) < high + 1e-4)).all()


def test_cross_validation_does_not_see_the_run_it_predicts(line):
    observed, (mean, _, _) = cross_validate(line._campaign, "value")
    assert 1e-3 < np.median(abs(observed - mean)) < 0.2


def test_in_a_mixture_the_other_shares_give_way():
    optimizer = BayesOptimizer(
        dict.fromkeys("abc", (0, 1)), constraints=[Mixture(["a", "b", "c"])], initial=12, seed=0
    )
    optimizer.run(lambda a, b, c: b + c, 12)
    values, (mean, _, _) = effect(optimizer._campaign, "value", "a")
    assert mean == pytest.approx(1 - np.array(values), abs=0.03)
    with pytest.raises(InputError, match="one or two parameters"):
        optimizer.plot("posterior")


def test_the_convergence_line_is_the_running_best(line):
    (_, best) = line.plot().axes[0].lines
    assert best.get_ydata().tolist() == line.history["value"].cummin().tolist()


def test_the_criteria_stand_side_by_side(line):
    assert [axes.get_title() for axes in line.plot("posterior").axes[1:]] == ["EI", "Two-step EI"]


@pytest.mark.parametrize("kind", ["posterior", "model"])
def test_names_stay_text(kind):
    name = r"$\broken{$"
    optimizer = BayesOptimizer({name: Real(0.1, 10, log=True), "kind": [name, "b"]}, seed=0)
    optimizer.run(lambda **point: point[name] if point[name] < 5 else math.nan, 6)
    figure = optimizer.plot(kind)
    figure.savefig(io.BytesIO(), dpi=20)
    assert name in [axes.get_xlabel() for axes in figure.axes]


def test_long_choices_are_numbered_and_spelt_out_under_the_figure():
    ligands = [f"CC(C)c1cc(C(C)C)c(c(c1)C(C)C)-c1ccccc1P{'C' * i}" for i in range(20)]
    optimizer = BayesOptimizer({"ligand": ligands})
    optimizer.tell_table({"ligand": ligands, "value": range(20, 0, -1)})
    figure = optimizer.plot("effects")
    ticks = [tick.get_text() for tick in figure.axes[0].get_xticklabels()]
    assert ticks == [str(number) for number in range(1, 16)]
    assert figure.get_supxlabel().splitlines()[1].split() == ["1", ligands[-1]]
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().height * figure.get_figheight() > 2
