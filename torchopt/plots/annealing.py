"""Draws an annealing run: its solution where that can be drawn, and how the search went."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchopt.annealing.cooling import QUENCH
from torchopt.annealing.result import Result
from torchopt.annealing.strategies import Recombination, Tempering
from torchopt.plots.style import plain_log_scale, tidy
from torchopt.plots.tours import PLAIN_POWERS, draw_tour
from torchopt.problems.tsp import TSP

OUTLYING = 4  # times the spread of the middle nine tenths of a curve, beyond them


def plot_result(result: Result) -> Figure:
    """Draw the history of a run, beside its solution if that is a tour."""
    problem = result.problem
    has_map = isinstance(problem, TSP)
    has_curves = result.stop_reason != "optimal" or not has_map
    figure = Figure((13 if has_map and has_curves else 8, 6.5), layout="constrained")
    halves = figure.add_gridspec(
        1, has_map + has_curves, width_ratios=[7] * has_map + [5] * has_curves
    )
    if isinstance(problem, TSP):
        draw_tour(figure.add_subplot(halves[0]), problem, result.solution.numpy())
    if has_curves:
        heights = (2, 1, 1) if np.isfinite(result.history.temperature).any() else (1,)
        stack = halves[-1].subgridspec(len(heights), 1, height_ratios=heights)
        panels = list(np.ravel(stack.subplots(sharex=True, squeeze=False)))
        _draw_history(panels, result)
        figure.legend(
            *panels[0].get_legend_handles_labels(),
            loc="outside lower right",
            ncols=3,
            frameon=False,
        )
        figure.align_ylabels(panels)
    value = f"{result.value:,}" if isinstance(result.value, int) else f"{result.value:,.8g}"
    title = f"{problem.name or type(problem).__name__}: {problem.quantity} {value}"
    figure.suptitle(title, fontweight="bold", parse_math=False)
    return figure


def _draw_history(panels: list[Axes], result: Result) -> None:
    energy, *others = panels
    history = result.history
    _curve(energy, history.seconds, history.mean, "C1", "mean of the chains")
    _curve(energy, history.seconds, history.best, "C0", "best so far")
    energy.set_ylabel(result.problem.quantity, parse_math=False)
    _scale_to_suit(energy, history.mean, history.best)
    if others:
        _draw_cooling(others, result)
    panels[-1].set(xlabel="seconds", xlim=(0, None))
    recombining = _spans(history.seconds, np.isnan(history.temperature))
    for axes in panels:
        tidy(axes)
        if recombining and result.strategy == Recombination.name:
            tall = axes.get_xaxis_transform()
            axes.broken_barh(
                recombining, (0, 1), transform=tall, color="0.92", zorder=0, label="recombination"
            )


def _draw_cooling(panels: list[Axes], result: Result) -> None:
    (temperature, acceptance), history = panels, result.history
    _curve(temperature, history.seconds, history.temperature, "C3")
    temperature.set_ylabel(
        "mean temperature" if result.strategy == Tempering.name else "temperature"
    )
    _scale_to_suit(temperature, history.temperature)
    # A cooling ends with a plunge of many decades, which would flatten the rest of its curve.
    lowest = np.nanquantile(history.temperature, QUENCH, method="higher") / 100
    if 0 < np.nanmin(history.temperature) < lowest:
        temperature.set_ylim(lowest, 2 * np.nanmax(history.temperature))

    _curve(acceptance, history.seconds, history.acceptance, "C2")
    acceptance.set(ylabel="moves accepted", ylim=(0, None))
    acceptance.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")


def _curve(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str, label: str = "") -> None:
    """Draw a line, with a dot wherever a point has no neighbour to be joined to."""
    known = np.pad(np.isfinite(y), 1)
    alone = np.flatnonzero(known[1:-1] & ~known[:-2] & ~known[2:])
    axes.plot(x, y, color=colour, label=label, marker="." if len(alone) else "", markevery=alone)


def _scale_to_suit(axes: Axes, *curves: np.ndarray) -> None:
    """Leave outliers out of view, and take a logarithmic scale where values span decades."""
    values = np.concatenate(curves)
    values = values[np.isfinite(values)]
    is_cut = False
    if len(values):
        low, high = np.quantile(values, [0.05, 0.95], method="nearest")
        reach, last = OUTLYING * (high - low or abs(high)), curves[-1][-1]
        usual = (values >= low - reach) & (values <= high + reach) | (values == last)
        values, is_cut = values[usual], not usual.all()
    if len(values) and 0 < 20 * values.min() < values.max():
        plain_log_scale(axes, values.max() / values.min())
    else:
        axes.ticklabel_format(axis="y", scilimits=PLAIN_POWERS)
    if is_cut:
        axes.dataLim.intervaly = values.min(), values.max()
        axes.autoscale_view()


def _spans(seconds: np.ndarray, chosen: np.ndarray) -> list[tuple[float, float]]:
    """Return the start and the length, in seconds, of each run of `chosen` records."""
    edges = np.flatnonzero(np.diff(np.pad(chosen, 1)))
    times = np.concatenate([seconds[:1], seconds])[edges].reshape(-1, 2)
    return [(start, end - start) for start, end in times if end > start]
