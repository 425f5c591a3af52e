"""This module draws a chain's approach to its stationary law."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchopt.markov.analysis.mixing import FINEST
from torchopt.markov.chain import MarkovChain
from torchopt.markov.linalg.powers import step_count
from torchopt.markov.summary import LISTED, Summary

POINTS = 60  # each costs a matrix product
NAMED_STATES = 30


def plot_chain(chain: MarkovChain, summary: Summary, steps: int | None = None) -> Figure:
    """Draw the distance from the worst start beside Doeblin's bound, and each stationary law."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    distance, law = figure.subplots(1, 2, width_ratios=[3, 2])
    if len(summary.closed) > 1:
        distance.set_axis_off()
        distance.text(0.5, 0.5, f"No distance to draw:\n{summary.obstacle}", ha="center")
    else:
        horizon = _horizon(summary) if steps is None else step_count("steps", steps, 1)
        _draw_distance(distance, chain, summary, horizon)
    _draw_laws(law, summary)
    return figure


def _horizon(summary: Summary) -> int:
    if summary.doeblin is None or summary.mixing_time == math.inf:
        return max(20, 3 * summary.period)
    return max(10, 4 * int(summary.mixing_time), 3 * summary.doeblin.l)


def _draw_distance(axes: Axes, chain: MarkovChain, summary: Summary, horizon: int) -> None:
    every = -(-horizon // POINTS)
    curve = chain.distance_curve(horizon, every).cpu().numpy()
    steps = float(every) * np.arange(len(curve))
    axes.semilogy(steps, curve.clip(FINEST), ".-", label="exact, from the worst start")
    if (doeblin := summary.doeblin) is not None:
        fine = np.linspace(0, steps[-1], 2001)
        bound = doeblin.bound(fine).cpu().numpy().clip(FINEST)
        label = f"Doeblin's bound: l = {doeblin.l:,}, α = {doeblin.alpha:.3g}"
        axes.semilogy(fine, bound, "--", label=label)
    if summary.mixing_time <= horizon:
        label = f"mixing time to {summary.epsilon:g}: {summary.mixing_time:,.9g}"
        axes.axvline(float(summary.mixing_time), color="grey", linestyle=":", label=label)
    title = "Distance to the stationary law" + (f"\n({summary.obstacle})" if not doeblin else "")
    axes.set(xlabel="steps", ylabel="total variation", title=title)
    axes.locator_params("x", integer=True)
    axes.legend(loc="lower left")


def _draw_laws(axes: Axes, summary: Summary) -> None:
    count = len(summary.names)
    for number, law in enumerate(summary.stationary[:LISTED].numpy(), 1):
        if count <= NAMED_STATES:
            axes.bar(range(count), law, label=f"class {number}")
        else:
            axes.stairs(law, np.arange(count + 1) - 0.5, fill=True, label=f"class {number}")
    if count <= NAMED_STATES:
        names = [name if len(name) <= 16 else name[:15] + "…" for name in summary.names]
        crowded = sum(map(len, names)) > 30
        axes.set_xticks(range(count), names, rotation=90 * crowded, parse_math=False)
    if len(summary.closed) > 1:
        axes.legend()
    axes.set(xlabel="state", ylabel="probability", title="Stationary law")
