"""The figures of a study. Bands and bars are 95% confidence intervals."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from torchopt.studies.results.measures import MEASURES

if TYPE_CHECKING:
    from torchopt.studies.results.results import Results

_DASHES = ("-", "--", ":")  # once the ten colours run out


def plot_study(results: Results) -> dict[str, Figure]:
    return {
        "comparison": plot_comparison(results),
        "regret": plot_regret(results),
        "distance": plot_distance(results),
        "choices": plot_choices(results),
    }


def plot_comparison(results: Results) -> Figure:
    """Each criterion against the first at the budget: the paired difference and the win rate."""
    rows = results.compare().iloc[1:]
    figure = Figure(figsize=(10, 1.7 + 0.35 * len(rows)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    places = np.arange(len(rows))
    for place, (_, row) in enumerate(rows.iterrows()):
        margin = row["difference_high"] - row["difference"]
        left.errorbar(
            row["difference"], place, xerr=margin, fmt="o", color=f"C{place + 1}", capsize=4
        )
    left.axvline(0, color="0.3", linewidth=0.8)
    left.set_yticks(places, rows.index, parse_math=False)
    left.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    left.set_title(f"Mean regret, less that of {results.labels[0]}", parse_math=False)
    left.set_xlabel("lower is better")
    left.xaxis.set_major_locator(MaxNLocator(5))
    _compress_outliers(left.set_xscale, rows)

    start = np.zeros(len(rows))
    for share, colour in [("wins", "#2166ac"), ("ties", "0.85"), ("losses", "#d6604d")]:
        right.barh(places, rows[share], 0.6, left=start, color=colour, label=share)
        start = start + rows[share].to_numpy()
    right.set(title="Share of replicates", xlim=(0, 1))
    right.xaxis.set_major_formatter(PercentFormatter(1))
    if len(rows):
        right.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
    return figure


def plot_regret(results: Results) -> Figure:
    figure, (left, right) = _panels()
    _curves(left, results.summary("regret"), "mean", MEASURES["regret"].title, log=True)
    title = f"Less {results.labels[0]}, had the budget ended here"
    shorter = results.summary("regret_if_last")
    _curves(right, shorter, "difference", title)
    right.axhline(0, color="C0", linewidth=0.8)
    _compress_outliers(right.set_yscale, shorter)
    return _with_legend(figure, results)


def plot_distance(results: Results) -> Figure:
    figure, panels = _panels()
    summary = results.summary("distance")
    for axes, statistic in zip(panels, ["mean", "median"], strict=True):
        _curves(axes, summary, statistic, MEASURES["distance"].title)
        axes.set_ylim(bottom=0)
    return _with_legend(figure, results)


def plot_choices(results: Results) -> Figure:
    figure, (left, right) = _panels()
    _curves(left, results.summary("ei_ratio"), "mean", MEASURES["ei_ratio"].title)
    left.set_ylim(0, 1.03)
    _curves(right, results.summary("seconds"), "median", MEASURES["seconds"].title, log=True)
    return _with_legend(figure, results)


def _panels() -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    return figure, figure.subplots(1, 2)


def _curves(
    axes: Axes, summary: pd.DataFrame, statistic: str, title: str, log: bool = False
) -> None:
    for place, (_, rows) in enumerate(summary.groupby("criterion", sort=False)):
        evaluations, colour = rows.index.get_level_values("evaluation"), f"C{place}"
        dashes = _DASHES[place // 10 % len(_DASHES)]
        axes.plot(evaluations, rows[statistic], dashes, color=colour, marker=".", markersize=4)
        if statistic != "median":
            band = rows[f"{statistic}_low"], rows[f"{statistic}_high"]
            axes.fill_between(evaluations, *band, color=colour, alpha=0.2, linewidth=0)
    if log and (summary[statistic] > 0).any():
        axes.set_yscale("log")
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="evaluation", ylabel=statistic.replace("difference", "mean paired difference"))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)


def _compress_outliers(set_scale: Callable[..., None], summary: pd.DataFrame) -> None:
    """Keep a hopeless criterion from flattening the few percent between the good ones."""
    ends = summary[["difference_low", "difference_high"]].abs().max(axis=1)
    reach = ends.groupby("criterion").max()
    if reach.max() > 10 * (least := reach[reach > 0].min()):
        set_scale("symlog", linthresh=10 ** np.round(np.log10(least)), linscale=1.5)


def _with_legend(figure: Figure, results: Results) -> Figure:
    columns = max(1, min(5, 110 // (8 + max(map(len, results.labels)))))
    lines = figure.axes[0].get_lines()
    legend = figure.legend(
        lines, results.labels, loc="outside lower center", ncols=columns, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
