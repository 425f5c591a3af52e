"""Axes for parameters, which stay legible however long their names and their choices are."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchopt.bayes.campaign import Campaign
from torchopt.bayes.results import Estimate
from torchopt.bayes.space import Categorical, Parameter
from torchopt.plots.style import tidy

_LONGEST_TICK = 14  # characters beyond which choices are numbered, and spelt out in a key
_SIDE_BY_SIDE = 26  # characters of ticks that fit under a panel without being turned
_MOST_TICKS = 20
_LABEL_WIDTH = 30  # characters in a line of an axis's label
_KEY_SIZE = 8  # points


def wrapped(label: str) -> str:
    """Break a long label into lines."""
    return textwrap.fill(label, _LABEL_WIDTH, max_lines=3, placeholder=" …")


def outcome_label(campaign: Campaign, name: str) -> str:
    """Return what an axis calls an outcome."""
    return name if campaign.goal.is_named else "outcome"


def choices_of(parameter: Parameter) -> Sequence[Any]:
    """Return the values along the axis of a parameter that is not a number, in order."""
    if parameter.is_numeric:
        return ()
    return parameter.choices if isinstance(parameter, Categorical) else parameter.levels()


def positions(choices: Sequence[Any], values: Sequence[Any]) -> np.ndarray:
    """Return the coordinates of values on an axis: their places among any `choices`."""
    return np.array([*map(choices.index, values)] if choices else values, float)


def label_axis(
    axes: Axes, which: str, name: str, parameter: Parameter, choices: Sequence[Any]
) -> None:
    """Give the "x" or the "y" axis a parameter's name, and its choices or its log scale."""
    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(wrapped(name), parse_math=False)
    if choices:
        ticks = range(0, len(choices), math.ceil(len(choices) / _MOST_TICKS))
        names = [str(i + 1 if _needs_key(choices) else choices[i]) for i in ticks]
        is_turned = which == "x" and len(names) * (max(map(len, names)) + 1) > _SIDE_BY_SIDE
        axis.set_ticks(ticks, names, parse_math=False, rotation=90 * is_turned)
    elif not isinstance(parameter, Categorical) and parameter.log:
        axes.set(**{f"{which}scale": "log"})


def add_key(figure: Figure, choices: Mapping[str, Sequence[Any]]) -> None:
    """Add a key under the figure that spells out the long choices, which the axes only number."""
    width, height = figure.get_size_inches()
    characters, lines = int(0.95 * width * 72 / (0.61 * _KEY_SIZE)), []
    for name in (name for name in choices if _needs_key(choices[name])):
        entries = [f"{number:>3}  {choice}" for number, choice in enumerate(choices[name], 1)]
        for entry in [f"{name}:", *entries]:
            lines += textwrap.wrap(entry, characters, subsequent_indent=" " * 5, max_lines=3)
    if lines:
        style = {"family": "monospace", "size": _KEY_SIZE, "parse_math": False}
        figure.supxlabel("\n".join(lines), x=0.02, ha="left", **style)
        figure.set_size_inches(width, height + 1.25 * _KEY_SIZE * len(lines) / 72)


def draw_estimate(
    axes: Axes, name: str, parameter: Parameter, values: Sequence[Any], estimate: Estimate
) -> None:
    """Draw a prediction and its interval at the values of a parameter."""
    choices = () if parameter.is_numeric else values
    x = positions(choices, values)
    if choices or parameter.size <= 12:
        axes.vlines(x, estimate.low, estimate.high, color="C0", alpha=0.3, linewidth=6)
        axes.plot(x, estimate.mean, "o", color="C0")
        axes.margins(x=0.5 / len(x))
    else:
        axes.fill_between(x, estimate.low, estimate.high, color="C0", alpha=0.2, linewidth=0)
        axes.plot(x, estimate.mean, color="C0")
    label_axis(axes, "x", name, parameter, choices)
    tidy(axes)


def _needs_key(choices: Sequence[Any]) -> bool:
    return any(len(str(choice)) > _LONGEST_TICK for choice in choices)
