"""Plots of each parameter's predicted effect, and of the model's cross-validation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.diagnostics import LEVEL, Effect, centre, cross_validate, effect
from torchopt.bayes.results import Estimate
from torchopt.bayes.space import Categorical
from torchopt.plots.bayes.axes import add_key, draw_estimate, outcome_label, positions, wrapped
from torchopt.plots.style import tidy

_MOST_CHOICES = 15  # of one parameter, in a panel of effects


def plot_effects(campaign: Campaign, outcome: str) -> Figure:
    """Draw the prediction as each parameter moves away from the recommended point."""
    figure = Figure(_effects_size(campaign, outcome), layout="constrained")
    add_key(figure, _draw_effects(figure, campaign, outcome))
    return figure


def plot_validation(campaign: Campaign, outcome: str) -> Figure:
    """Draw each result against its prediction from the other runs."""
    figure = Figure((5.5, 5.5), layout="constrained")
    _draw_validation(figure.add_subplot(), campaign, outcome)
    return figure


def plot_model(campaign: Campaign, outcome: str) -> Figure:
    """Draw the effects beside the cross-validation."""
    width, height = _effects_size(campaign, outcome)
    figure = Figure((width + 5, max(height, 4.5)), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(width, 5), squeeze=False)[0]
    add_key(figure, _draw_effects(left, campaign, outcome))
    _draw_validation(right.add_subplot(box_aspect=1), campaign, outcome)
    return figure


def _varied(campaign: Campaign, outcome: str) -> list[str]:
    """Return the parameters that can vary at the recommended point."""
    return [name for name in centre(campaign, outcome) if name in campaign.space.columns]


def _grid(count: int) -> tuple[int, int]:
    rows = 1 if count <= 3 else math.floor(math.sqrt(count))
    return rows, math.ceil(count / rows)


def _effects_size(campaign: Campaign, outcome: str) -> tuple[float, float]:
    rows, columns = _grid(len(_varied(campaign, outcome)))
    return max(3 * columns + 0.6, 6.5), 2.9 * rows + 0.6


def _draw_effects(figure: FigureBase, campaign: Campaign, outcome: str) -> dict[str, Sequence[Any]]:
    """Draw a panel for each parameter, and return the choices along each one's axis."""
    point, names = centre(campaign, outcome), _varied(campaign, outcome)
    panels = figure.subplots(*_grid(len(names)), sharey=True, squeeze=False)
    mean = float(campaign.predict(outcome, [point], LEVEL).mean)
    choices: dict[str, Sequence[Any]] = {}
    for axes, name in zip(panels.flat, names, strict=False):
        parameter, found = campaign.space.parameters[name], effect(campaign, outcome, name)
        label = name
        if isinstance(parameter, Categorical) and len(found.values) > _MOST_CHOICES:
            label = f"{name} (the best {_MOST_CHOICES} of {len(found.values)})"
            utilities = campaign.goal.outcomes[outcome].utility(found.estimate.mean)
            found = _best_choices(found, utilities)
        draw_estimate(axes, label, parameter, *found)
        choices[name] = () if parameter.is_numeric else found.values
        if parameter.is_numeric or point[name] in found.values:
            axes.plot(positions(choices[name], [point[name]]), mean, "*C3", ms=11)
    for axes in panels.flat[len(names) :]:
        axes.remove()
    for axes in panels[:, 0]:
        axes.set_ylabel(wrapped(outcome_label(campaign, outcome)), parse_math=False)
    figure.suptitle(f"Each parameter about the recommended point (★), with {LEVEL:.0%} intervals")
    return choices


def _best_choices(found: Effect, utilities: np.ndarray) -> Effect:
    rows = np.argsort(-utilities, kind="stable")[:_MOST_CHOICES]
    return Effect([found.values[row] for row in rows], Estimate(*(t[rows] for t in found.estimate)))


def _draw_validation(axes: Axes, campaign: Campaign, outcome: str) -> None:
    observed, (mean, low, high) = cross_validate(campaign, outcome)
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
    label = outcome_label(campaign, outcome)
    axes.set_xlabel(wrapped(f"observed {label}"), parse_math=False)
    axes.set_ylabel(wrapped(f"predicted {label}"), parse_math=False)
    tidy(axes)
