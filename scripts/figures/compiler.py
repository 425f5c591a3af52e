"""Draw docs/images/compiler.png: the few values that one move changes in a packing problem.

python scripts/figures/compiler.py [FILE]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from torchopt.plots.saving import save_figure

IMAGE = Path(__file__).parents[2] / "docs" / "images" / "compiler.png"
SIZES, CAPACITY = np.array([4, 7, 3, 6, 5, 2, 8, 4, 3, 6, 5, 4]), 10
BINS = np.array([0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5])
ITEM, NEW_BIN = 4, 5
NAMES = ["Bin of each item", "Load of each bin", "Its overflow", "Energy"]
CHANGED, UNCHANGED = "tab:orange", "0.75"


def stages(bins):
    """Return the state, the loads, their overflows and the energy."""
    loads = np.bincount(bins, SIZES).astype(int)
    overflows = (loads - CAPACITY).clip(0)
    return bins, loads, overflows, [overflows.sum()]


def place(level, index):
    return (index + 0.5) / len(before[level]), level


def connect(start, end, is_changed):
    colour, width = (CHANGED, 2) if is_changed else (UNCHANGED, 0.7)
    axes.plot(*zip(place(*start), place(*end), strict=True), color=colour, linewidth=width)


moved = np.where(np.arange(len(BINS)) == ITEM, NEW_BIN, BINS)
before, after = stages(BINS), stages(moved)
figure = Figure(figsize=(8, 3.2), layout="constrained")
axes = figure.subplots()
for item, own in [*enumerate(BINS), (ITEM, NEW_BIN)]:
    connect((0, item), (1, own), item == ITEM)
for own, is_changed in enumerate(before[1] != after[1]):
    connect((1, own), (2, own), is_changed)
    connect((2, own), (3, 0), is_changed)
for level, values in enumerate(zip(before, after, strict=True)):
    for index, (old, new) in enumerate(zip(*values, strict=True)):
        box = {"boxstyle": "round", "facecolor": "white"}
        box["edgecolor"] = UNCHANGED if old == new else CHANGED
        text = f"{old}" if old == new else f"{old} → {new}"
        axes.text(*place(level, index), text, ha="center", va="center", bbox=box)
axes.set(xlim=(0, 1), ylim=(-0.3, 3.3), xticks=[], yticks=range(len(NAMES)), yticklabels=NAMES)
axes.spines[:].set_visible(False)
axes.tick_params(length=0)
save_figure(figure, sys.argv[1] if sys.argv[1:] else IMAGE)
