"""The posterior over one or two parameters, with one- and two-step EI side by side."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchopt.bayes.diagnostics import LEVEL, Grid, grid_view
from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.trials.ledger import Trial
from torchopt.plots.bayes.axes import draw_estimate, label_axis, positions
from torchopt.plots.style import tidy
from torchopt.runtime.errors import InputError

_PEAK: dict[str, Any] = {
    "marker": "*",
    "color": "C3",
    "markersize": 13,
    "markeredgecolor": "w",
    "clip_on": False,
}


def plot_posterior(optimizer: BayesOptimizer, outcome: str = "outcome") -> Figure:
    if (count := len(optimizer.space.columns)) > 2:
        raise InputError(f'this plot needs one or two parameters, not {count}; try "effects"')
    view = grid_view(optimizer)
    if np.isnan(view.one_step).all():
        raise InputError('the constraints leave no area to draw; try "effects"')
    return (_curves if count == 1 else _maps)(optimizer, view, outcome)


def _criteria(optimizer: BayesOptimizer, view: Grid) -> dict[str, np.ndarray]:
    plans_ahead = optimizer.criterion.at(optimizer.iteration()).name == "lookahead"
    return {"EI": view.one_step, "Look-ahead" if plans_ahead else "Two-step EI": view.two_step}


def _places(optimizer: BayesOptimizer, name: str, trials: list[Trial]) -> np.ndarray:
    return positions(optimizer.space.parameters[name], [trial.point[name] for trial in trials])


def _curves(optimizer: BayesOptimizer, view: Grid, outcome: str) -> Figure:
    figure = Figure((13, 4), layout="constrained")
    first, *others = figure.subplots(1, 3, sharex=True)
    ((name, values),) = view.axes.items()
    parameter = optimizer.space.parameters[name]
    draw_estimate(first, name, parameter, values, view.estimate)
    seen = optimizer.observations()[0]
    first.plot(_places(optimizer, name, seen), [trial.value for trial in seen], "ok", ms=4)
    first.set_title(f"Posterior mean and {LEVEL:.0%} interval")
    first.set_ylabel(outcome, parse_math=False)
    x = positions(parameter, values)
    for axes, (title, criterion) in zip(others, _criteria(optimizer, view).items(), strict=True):
        axes.plot(x, criterion, color="C1")
        axes.plot(x[np.nanargmax(criterion)], np.nanmax(criterion), **_PEAK)
        axes.set_title(title)
        label_axis(axes, "x", name, parameter)
        tidy(axes)
    return figure


def _maps(optimizer: BayesOptimizer, view: Grid, outcome: str) -> Figure:
    figure = Figure((11, 8.5), layout="constrained")
    parameters = optimizer.space.parameters
    x, y = (positions(parameters[name], values) for name, values in view.axes.items())
    failed = [trial for trial in optimizer.trials if trial.status == "failed"]
    fields = {
        f"Posterior mean of {outcome}": view.estimate.mean,
        f"Width of the {LEVEL:.0%} interval": view.estimate.high - view.estimate.low,
    } | _criteria(optimizer, view)
    for axes, (title, field) in zip(figure.subplots(2, 2).flat, fields.items(), strict=True):
        figure.colorbar(axes.pcolormesh(x, y, field.T, shading="nearest"), ax=axes)
        for trials, style in ((optimizer.observations()[0], "ow"), (failed, "Xr")):
            axes.plot(*(_places(optimizer, name, trials) for name in view.axes), style, mec="k")
        if title in _criteria(optimizer, view):
            i, j = np.unravel_index(np.nanargmax(field), field.shape)
            axes.plot(x[i], y[j], **_PEAK)
        axes.set_title(title, parse_math=False)
        for which, name in zip("xy", view.axes, strict=True):
            label_axis(axes, which, name, parameters[name])
    return figure
