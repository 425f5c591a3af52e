"""The trade-off between each pair of objectives."""

import math
from itertools import combinations
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.space.goal import Outcome
from torchopt.plots.bayes.axes import wrapped
from torchopt.plots.style import tidy
from torchopt.runtime.errors import InputError

_AIMS = {"maximize": "higher is better", "minimize": "lower is better"}
_STYLES: dict[str, dict[str, Any]] = {
    "outside the limits, or incomplete": {"marker": "x", "color": "0.6"},
    "beaten": {"color": "0.6"},
    "Pareto front": {"color": "C0", "s": 60, "edgecolor": "w"},
}


def plot_pareto(campaign: Campaign, outcome: str) -> Figure:
    """Draw each pair of objectives, or the only one against each outcome that is limited."""
    goal = campaign.goal
    shown = goal.objectives if len(goal.objectives) > 1 else list(goal.outcomes.values())
    if not (pairs := list(combinations(shown, 2))):
        raise InputError('this plot needs two or more outcomes; try "convergence"')
    columns = min(len(pairs), 3)
    rows = math.ceil(len(pairs) / columns)
    figure = Figure((2.2 + 4.3 * columns, 0.7 + 4 * rows), layout="constrained")
    groups = _groups(campaign)
    for place, (x, y) in enumerate(pairs, 1):
        _draw_pair(figure.add_subplot(rows, columns, place), x, y, groups)
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _groups(campaign: Campaign) -> dict[str, list[dict[str, float]]]:
    """Sort the runs' outcomes into the three groups of `_STYLES`."""
    goal, measured = campaign.goal, [trial.outcomes for trial in campaign.trials]
    front = [measured[row] for row in goal.front(measured)]
    outside = [each for each in measured if each and not goal.is_met(each)]
    beaten = [each for each in measured if goal.is_met(each) and each not in front]
    return dict(zip(_STYLES, (outside, beaten, front), strict=True))


def _draw_pair(axes: Axes, x: Outcome, y: Outcome, groups: dict[str, list[Any]]) -> None:
    """Draw the runs by two of their outcomes, with dashed lines at any limits and targets."""
    for label, runs in groups.items():
        if runs:
            xs, ys = ([run.get(outcome.name, math.nan) for run in runs] for outcome in (x, y))
            axes.scatter(xs, ys, label=label, **_STYLES[label])
    for outcome, axis, line in (x, axes.xaxis, axes.axvline), (y, axes.yaxis, axes.axhline):
        axis.set_label_text(_label(outcome), parse_math=False)
        for mark in outcome.low, outcome.high, outcome.target:
            if mark is not None and math.isfinite(mark):
                line(mark, color="0.3", linestyle="--", linewidth=0.8)
    tidy(axes)


def _label(outcome: Outcome) -> str:
    if outcome.aim is None:
        return wrapped(outcome.name)
    return f"{wrapped(outcome.name)}: {_AIMS.get(str(outcome.aim)) or f'aim for {outcome.aim:g}'}"
