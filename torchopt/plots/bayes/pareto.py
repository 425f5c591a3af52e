"""The trade-off between each pair of objectives."""

import math
from itertools import combinations
from typing import Any

from matplotlib.figure import Figure

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.space.goal import Outcome
from torchopt.plots.bayes.axes import wrapped
from torchopt.plots.style import tidy
from torchopt.runtime.errors import InputError

_AIMS = {"maximize": "higher is better", "minimize": "lower is better"}


def plot_pareto(campaign: Campaign, outcome: str) -> Figure:
    """Draw each pair of objectives, or the only one against each outcome that is limited."""
    goal, measured = campaign.goal, [trial.outcomes for trial in campaign.trials]
    shown = goal.objectives if len(goal.objectives) > 1 else list(goal.outcomes.values())
    if not (pairs := list(combinations(shown, 2))):
        raise InputError('this plot needs two or more outcomes; try "convergence"')
    front = [measured[row] for row in goal.front(measured)]
    groups: dict[str, tuple[list[dict[str, float]], dict[str, Any]]] = {
        "outside the limits, or incomplete": (
            [outcomes for outcomes in measured if outcomes and not goal.is_met(outcomes)],
            {"marker": "x", "color": "0.6"},
        ),
        "beaten": (
            [each for each in measured if goal.is_met(each) and each not in front],
            {"color": "0.6"},
        ),
        "Pareto front": (front, {"color": "C0", "s": 60, "edgecolor": "w"}),
    }
    columns = min(len(pairs), 3)
    rows = math.ceil(len(pairs) / columns)
    figure = Figure((2.2 + 4.3 * columns, 0.7 + 4 * rows), layout="constrained")
    for place, (x, y) in enumerate(pairs, 1):
        axes = figure.add_subplot(rows, columns, place)
        for label, (group, style) in groups.items():
            if group:
                xs, ys = ([each.get(o.name, math.nan) for each in group] for o in (x, y))
                axes.scatter(xs, ys, label=label, **style)
        for each, axis, line in (x, axes.xaxis, axes.axvline), (y, axes.yaxis, axes.axhline):
            axis.set_label_text(_label(each), parse_math=False)
            for mark in each.low, each.high, each.target:
                if mark is not None and math.isfinite(mark):
                    line(mark, color="0.3", linestyle="--", linewidth=0.8)
        tidy(axes)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure


def _label(outcome: Outcome) -> str:
    if outcome.aim is None:
        return wrapped(outcome.name)
    return f"{wrapped(outcome.name)}: {_AIMS.get(str(outcome.aim)) or f'aim for {outcome.aim:g}'}"
