"""The posterior over one or two parameters, with one- and two-step EI side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.diagnostics import LEVEL, Grid, grid_view
from torchopt.bayes.trials import Trial
from torchopt.plots.bayes.axes import (
    add_key,
    choices_of,
    draw_estimate,
    label_axis,
    outcome_label,
    positions,
    wrapped,
)
from torchopt.plots.style import tidy
from torchopt.runtime.errors import InputError

_PEAK: dict[str, Any] = {
    "marker": "*",
    "color": "C3",
    "markersize": 13,
    "markeredgecolor": "w",
    "clip_on": False,
}


def plot_posterior(campaign: Campaign, outcome: str) -> Figure:
    """Draw the prediction and the criteria over a space of one or two parameters."""
    if (count := len(campaign.space.columns)) > 2:
        raise InputError(f'this plot needs one or two parameters, not {count}; try "effects"')
    view = grid_view(campaign, outcome)
    if np.isnan(view.one_step).all():
        raise InputError('the constraints leave no area to draw; try "effects"')
    figure = (_curves if count == 1 else _maps)(campaign, view, outcome)
    add_key(figure, {name: _choices(campaign, name) for name in view.axes})
    return figure


def _criteria(campaign: Campaign, view: Grid) -> dict[str, np.ndarray]:
    plans_ahead = campaign.criterion.at(campaign.iteration()).name == "lookahead"
    return {"EI": view.one_step, "Look-ahead" if plans_ahead else "Two-step EI": view.two_step}


def _choices(campaign: Campaign, name: str) -> Sequence[Any]:
    return choices_of(campaign.space.parameters[name])


def _places(campaign: Campaign, name: str, trials: list[Trial]) -> np.ndarray:
    return positions(_choices(campaign, name), [trial.point[name] for trial in trials])


def _curves(campaign: Campaign, view: Grid, outcome: str) -> Figure:
    figure = Figure((13, 4), layout="constrained")
    first, *others = figure.subplots(1, 3, sharex=True)
    ((name, values),) = view.axes.items()
    parameter, choices = campaign.space.parameters[name], _choices(campaign, name)
    draw_estimate(first, name, parameter, values, view.estimate)
    seen = [trial for trial in campaign.trials if outcome in trial.outcomes]
    first.plot(_places(campaign, name, seen), [t.outcomes[outcome] for t in seen], "ok", ms=4)
    first.set_title(f"Posterior mean and {LEVEL:.0%} interval")
    first.set_ylabel(wrapped(outcome_label(campaign, outcome)), parse_math=False)
    x = positions(choices, values)
    for axes, (title, criterion) in zip(others, _criteria(campaign, view).items(), strict=True):
        axes.plot(x, criterion, color="C1")
        axes.plot(x[np.nanargmax(criterion)], np.nanmax(criterion), **_PEAK)
        axes.set_title(title)
        label_axis(axes, "x", name, parameter, choices)
        tidy(axes)
    return figure


def _maps(campaign: Campaign, view: Grid, outcome: str) -> Figure:
    figure = Figure((11, 8.5), layout="constrained")
    x, y = (positions(_choices(campaign, name), values) for name, values in view.axes.items())
    seen = [trial for trial in campaign.trials if outcome in trial.outcomes]
    failed = [trial for trial in campaign.trials if trial.status == "failed"]
    criteria = _criteria(campaign, view)
    fields = {
        f"Posterior mean of {outcome_label(campaign, outcome)}": view.estimate.mean,
        f"Width of the {LEVEL:.0%} interval": view.estimate.high - view.estimate.low,
    } | criteria
    for axes, (title, field) in zip(figure.subplots(2, 2).flat, fields.items(), strict=True):
        figure.colorbar(axes.pcolormesh(x, y, field.T, shading="nearest"), ax=axes)
        for trials, style in ((seen, "ow"), (failed, "Xr")):
            axes.plot(*(_places(campaign, name, trials) for name in view.axes), style, mec="k")
        if title in criteria:
            i, j = np.unravel_index(np.nanargmax(field), field.shape)
            axes.plot(x[i], y[j], **_PEAK)
        axes.set_title(wrapped(title), parse_math=False)
        for which, name in zip("xy", view.axes, strict=True):
            label_axis(axes, which, name, campaign.space.parameters[name], _choices(campaign, name))
    return figure
