"""Draw how the 32 lanes of a warp advance one Metropolis chain, for docs/chains-on-a-gpu.md."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

LANES, ROUNDS, ACCEPTANCE = 32, 6, 0.05
COLOURS = {"refused": "#9ecae1", "accepted": "#e6550d", "thrown away": "#eeeeee"}


def draw_rounds(axes):
    accepted = np.random.default_rng(4).random((ROUNDS, LANES)) < ACCEPTANCE
    first = np.where(accepted.any(1), accepted.argmax(1), LANES)
    fates = 1 + np.sign(np.arange(LANES) - first[:, None])
    axes.pcolormesh(fates, cmap=ListedColormap(list(COLOURS.values())), edgecolors="white")
    starts = np.append(0, np.minimum(first + 1, LANES).cumsum())[:-1]
    axes.set_yticks(np.arange(ROUNDS) + 0.5, [f"from step {start}" for start in starts])
    axes.invert_yaxis()
    axes.set(xlabel="lane", title="Six passes of a warp, with 5% of moves accepted")
    legend = [Patch(color=colour, label=fate) for fate, colour in COLOURS.items()]
    axes.legend(handles=legend, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.2))


def draw_gain(axes):
    rates = np.geomspace(1e-3, 1, 200)
    axes.semilogx(rates, (1 - (1 - rates) ** LANES) / rates)
    axes.set(xlabel="acceptance rate", ylabel="steps a pass", title="The gain over one lane")
    axes.grid(alpha=0.25)


figure = Figure(figsize=(10, 3.2), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[2, 1])
draw_rounds(left)
draw_gain(right)
figure.savefig(Path(__file__).parents[2] / "docs" / "images" / "chains-on-a-gpu.png", dpi=110)
