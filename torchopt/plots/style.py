"""The look that the plots share."""

from matplotlib.axes import Axes


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
