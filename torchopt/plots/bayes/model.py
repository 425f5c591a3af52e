"""What a model has learnt of each parameter, and whether it deserves trust."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from torchopt.bayes.diagnostics import LEVEL, centre, cross_validate, effect
from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.plots.bayes.axes import draw_estimate, positions
from torchopt.plots.style import tidy


def plot_effects(optimizer: BayesOptimizer, outcome: str = "outcome") -> Figure:
    figure = Figure(_effects_size(optimizer), layout="constrained")
    _draw_effects(figure, optimizer, outcome)
    return figure


def plot_validation(optimizer: BayesOptimizer, outcome: str = "outcome") -> Figure:
    figure = Figure((5.5, 5.5), layout="constrained")
    _draw_validation(figure.add_subplot(), optimizer, outcome)
    return figure


def plot_model(optimizer: BayesOptimizer, outcome: str = "outcome") -> Figure:
    """The effects beside the cross-validation."""
    width, height = _effects_size(optimizer)
    figure = Figure((width + 5, max(height, 4.5)), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(width, 5), squeeze=False)[0]
    _draw_effects(left, optimizer, outcome)
    _draw_validation(right.add_subplot(box_aspect=1), optimizer, outcome)
    return figure


def _varied(optimizer: BayesOptimizer) -> list[str]:
    """The parameters that can vary at the recommended point."""
    return [name for name in centre(optimizer) if name in optimizer.space.columns]


def _grid(optimizer: BayesOptimizer) -> tuple[int, int]:
    optimizer.observations()[1].leader()  # there is nothing to lay out without a model
    count = len(_varied(optimizer))
    rows = 1 if count <= 3 else math.floor(math.sqrt(count))
    return rows, math.ceil(count / rows)


def _effects_size(optimizer: BayesOptimizer) -> tuple[float, float]:
    rows, columns = _grid(optimizer)
    return max(3 * columns + 0.6, 6.5), 2.6 * rows + 0.6


def _draw_effects(figure: FigureBase, optimizer: BayesOptimizer, outcome: str) -> None:
    panels = figure.subplots(*_grid(optimizer), sharey=True, squeeze=False)
    space, point, names = optimizer.space, centre(optimizer), _varied(optimizer)
    mean = optimizer.predict(point).mean
    for axes, name in zip(panels.flat, names, strict=False):
        draw_estimate(axes, name, space.parameters[name], *effect(optimizer, name))
        axes.plot(positions(space.parameters[name], [point[name]]), mean, "*C3", ms=11)
    for axes in panels.flat[len(names) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(outcome, parse_math=False)
    figure.suptitle(f"Each parameter about the recommended point (★), with {LEVEL:.0%} intervals")


def _draw_validation(axes: Axes, optimizer: BayesOptimizer, outcome: str) -> None:
    observed, (mean, low, high) = cross_validate(optimizer)
    covered = (low <= observed) & (observed <= high)
    axes.vlines(observed, low, high, color="C0", alpha=min(0.35, 30 / len(observed) + 0.02))
    size = min(16, 2 + 1500 / len(observed))
    axes.scatter(observed, mean, size, np.where(covered, "C0", "C3").tolist(), zorder=3)
    axes.axline((observed[0], observed[0]), slope=1, color="0.3", linewidth=0.8)
    least, most = observed.min(), observed.max()
    axes.set_ylim(least - 0.3 * (most - least), most + 0.3 * (most - least))
    explained = 1 - np.mean((observed - mean) ** 2) / observed.var()
    axes.set_title(
        f"Each run predicted from the others\n"
        f"R² = {explained:.2f}; {covered.mean():.0%} inside their {LEVEL:.0%} interval"
    )
    axes.set_xlabel(f"observed {outcome}", parse_math=False)
    axes.set_ylabel(f"predicted {outcome}", parse_math=False)
    tidy(axes)
