"""A parameter along an axis of a plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from torchopt.bayes.optimizer import Estimate
from torchopt.bayes.space import Categorical, Parameter
from torchopt.plots.style import tidy


def positions(parameter: Parameter, values: Sequence[Any]) -> np.ndarray:
    if not parameter.is_numeric:
        return np.array([_names(parameter).index(value) for value in values])
    return np.array(values, float)


def _names(parameter: Parameter) -> Sequence[Any]:
    return parameter.choices if isinstance(parameter, Categorical) else parameter.levels()


def label_axis(axes: Axes, which: str, name: str, parameter: Parameter) -> None:
    """Make the "x" or "y" axis that of `parameter`."""
    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(name, parse_math=False)
    if isinstance(parameter, Categorical) or not parameter.is_numeric:
        slant = 30 if which == "x" and parameter.size > 4 else 0
        names = list(map(str, _names(parameter)))
        axis.set_ticks(range(len(names)), names, parse_math=False, rotation=slant)
    elif parameter.log:
        axes.set(**{f"{which}scale": "log"})


def draw_estimate(
    axes: Axes, name: str, parameter: Parameter, values: Sequence[Any], estimate: Estimate
) -> None:
    x = positions(parameter, values)
    if isinstance(parameter, Categorical) or parameter.size <= 12:
        axes.vlines(x, estimate.low, estimate.high, color="C0", alpha=0.3, linewidth=6)
        axes.plot(x, estimate.mean, "o", color="C0")
        axes.margins(x=0.15)
    else:
        axes.fill_between(x, estimate.low, estimate.high, color="C0", alpha=0.2, linewidth=0)
        axes.plot(x, estimate.mean, color="C0")
    label_axis(axes, "x", name, parameter)
    tidy(axes)
