"""Draws averages against the temperature."""

import math

from matplotlib.figure import Figure

from torchopt.annealing.sampling.averages import Averages
from torchopt.plots.style import tidy


def plot_averages(averages: Averages) -> Figure:
    """Draw a panel with error bars for each mean, and one for the specific heat."""
    table = averages.table.sort_index().replace(math.inf, math.nan)  # an unknown error has no bar
    names = [name for name in table if f"{name}_error" in table]
    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = -(-len(names) // columns)
    figure = Figure((4.2 * columns, 3.4 * rows), layout="constrained")
    is_wide = table.index.max() > 20 * table.index.min()
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.errorbar(table.index, table[name], table[f"{name}_error"], fmt=".-", lw=1, capsize=2)
        label = {"value": averages.quantity, "specific_heat": "specific heat"}.get(name, name)
        axes.set_ylabel(label, parse_math=False)
        axes.set(xlabel="temperature", xscale="log" if is_wide else "linear")
        tidy(axes)
    return figure
