"""The figures of a study. Bands and bars are 95% confidence intervals."""

import math
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from torchopt.plots.style import plain_log_scale, tidy
from torchopt.studies.results.comparison import Comparison
from torchopt.studies.results.measures import MEASURES

# Okabe and Ito's colours, with grey for their yellow. Dashes and markers serve in print too.
_COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c")
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^DvPX*"
_MOST_BANDS = 4  # more would hide each other, so then only the intervals at the budget are drawn
_LABEL_WIDTH = 34  # characters in a line
_SHARES = {"wins": ("#0072b2", ""), "ties": ("0.88", ""), "losses": ("#f0b488", "///")}


def plot_study(results: Comparison) -> dict[str, Figure]:
    """Return the report's figures by name."""
    return {
        "comparison": plot_comparison(results),
        "regret": plot_regret(results),
        "distance": plot_distance(results),
        "choices": plot_choices(results),
    }


def plot_comparison(results: Comparison) -> Figure:
    """Draw each criterion's paired difference from the first at the budget, and its wins."""
    rows = results.compare().iloc[1:]
    labels = [_wrapped(label) for label in rows.index]
    height = 1.7 + (0.15 + 0.2 * _lines(labels)) * len(rows)
    figure = Figure(figsize=(10, height), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    places = np.arange(len(rows))
    for place, (_, row) in enumerate(rows.iterrows()):
        margin = row["difference_high"] - row["difference"]
        left.errorbar(row["difference"], place, xerr=margin, capsize=4, **_style(place + 1))
    left.axvline(0, color="0.3", linewidth=0.8)
    left.set_yticks(places, labels, parse_math=False)
    left.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    left.set_title("At the budget (lower is better)")
    left.set_xlabel(f"mean regret, less that of {results.labels[0]}", parse_math=False)
    left.xaxis.set_major_locator(MaxNLocator(5))
    _compress_outliers(left.set_xscale, rows)

    start = np.zeros(len(rows))
    for share, (colour, hatch) in _SHARES.items():
        right.barh(places, rows[share], 0.6, start, color=colour, hatch=hatch, label=share)
        start = start + rows[share].to_numpy()
    right.set(title="Paired outcomes", xlabel="share of replicates", xlim=(0, 1))
    right.xaxis.set_major_formatter(PercentFormatter(1))
    if len(rows):
        right.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
    return figure


def plot_regret(results: Comparison) -> Figure:
    """Draw the regret at each evaluation, and what a shorter budget would have given."""
    figure, (left, right) = _panels()
    _curves(left, results, "regret", log=True)
    left.set_title("The gap to the optimum")
    shorter = results.summary("regret_if_last")
    if shorter["difference"].dropna().index.get_level_values("evaluation").nunique() < 2:
        _curves(right, results, "regret", "median", log=True)  # the criteria plan to their budget
        right.set_title("The same for a typical replicate")
        return _with_legend(figure, results)
    _curves(right, results, "regret_if_last", "difference")
    right.set_title("Had the budget ended here (lower is better)")
    right.set_ylabel(f"mean regret, less that of {results.labels[0]}", parse_math=False)
    right.axhline(0, color="k", linewidth=0.8)
    _compress_outliers(right.set_yscale, shorter)
    return _with_legend(figure, results)


def plot_distance(results: Comparison) -> Figure:
    """Draw the mean and the median distance to the optimiser."""
    figure, panels = _panels()
    for axes, statistic in zip(panels, ["mean", "median"], strict=True):
        _curves(axes, results, "distance", statistic)
        axes.set_ylim(bottom=0)
    return _with_legend(figure, results)


def plot_choices(results: Comparison) -> Figure:
    """Draw each choice's EI as a share of the largest EI, and the time that it took."""
    figure, (left, right) = _panels()
    _curves(left, results, "ei_ratio")
    left.set_ylim(0, 1.03)
    _curves(right, results, "seconds", "median", log=True)
    return _with_legend(figure, results)


def _panels() -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    return figure, figure.subplots(1, 2)


def _wrapped(label: str) -> str:
    """Break a long label into lines, first before its options."""
    parts = [label] if len(label) <= _LABEL_WIDTH else label.replace("(", "\n(", 1).splitlines()
    return "\n".join(textwrap.fill(part, _LABEL_WIDTH) for part in parts)


def _lines(labels: list[str]) -> int:
    return max((len(label.splitlines()) for label in labels), default=1)


def _style(place: int) -> dict[str, Any]:
    cycles = {"color": _COLOURS, "linestyle": _DASHES, "marker": _MARKERS}
    return {key: cycle[place % len(cycle)] for key, cycle in cycles.items()} | {"markersize": 5}


def _curves(
    axes: Axes, results: Comparison, measure: str, statistic: str = "mean", log: bool = False
) -> None:
    summary = results.summary(measure)
    positive = summary[statistic][summary[statistic] > 0]
    # On a logarithmic axis, a band that reaches zero runs to the floor rather than vanishing.
    floor = positive.min() / 3 if log and len(positive) else -np.inf
    for place, (_, rows) in enumerate(summary.groupby("criterion", sort=False)):
        evaluations, style = rows.index.get_level_values("evaluation"), _style(place)
        every = slice(len(rows) - 1, None, -max(1, len(rows) // 10))  # the last is always marked
        axes.plot(evaluations, rows[statistic], markevery=every, **style)
        if statistic != "median":
            band = rows[f"{statistic}_low"].clip(lower=floor), rows[f"{statistic}_high"]
            if len(results.labels) <= _MOST_BANDS:
                axes.fill_between(evaluations, *band, color=style["color"], alpha=0.15, linewidth=0)
            beside = evaluations[-1] + 0.012 * len(rows) * (place + 1)
            axes.vlines(beside, *(end.iloc[-1] for end in band), color=style["color"])
    if floor > 0:
        plain_log_scale(axes, positive.max() / positive.min())
    axes.set(xlabel="evaluations", ylabel=f"{statistic} {MEASURES[measure].title}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    tidy(axes)


def _compress_outliers(set_scale: Callable[..., None], summary: pd.DataFrame) -> None:
    """Use a symmetric log scale if one criterion's differences are ten times another's."""
    ends = summary[["difference_low", "difference_high"]].abs().max(axis=1)
    reach = ends.groupby("criterion").max()
    if reach.max() > 10 * (least := reach[reach > 0].min()):
        set_scale("symlog", linthresh=10 ** np.round(np.log10(least)), linscale=1.5)


def _with_legend(figure: Figure, results: Comparison) -> Figure:
    """Add a legend below the panels, and room for it."""
    labels = [_wrapped(label) for label in results.labels]
    widest = max(len(line) for label in labels for line in label.splitlines())
    columns = min(5, 126 // (8 + widest))
    figure.set_figheight(4 + 0.22 * _lines(labels) * math.ceil(len(labels) / columns))
    lines = figure.axes[0].get_lines()
    legend = figure.legend(
        lines, labels, loc="outside lower center", ncols=columns, handlelength=3, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
