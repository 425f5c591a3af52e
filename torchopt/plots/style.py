"""These functions give the plots their common look."""

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def plain_log_scale(axes: Axes, ratio: float) -> None:
    """Use a log scale whose labels read 300, not 3 × 10². `ratio` is largest value over least."""
    axes.set_yscale("log")
    digits = range(1, 10) if ratio < 5 else (1, 2, 5) if ratio < 500 else (1,)
    axes.yaxis.set_major_locator(LogLocator(subs=digits))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
