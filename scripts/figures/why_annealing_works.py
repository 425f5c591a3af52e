"""Draw docs/images/why-annealing-works.png from the exact laws of a chain on eleven states.

python scripts/figures/why_annealing_works.py [FILE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import torchopt as to
from torchopt.plots.saving import save_figure
from torchopt.plots.style import tidy

ENERGIES = np.array([2.0, 1.2, 0.6, 1.0, 1.4, 1.6, 1.1, 0.5, 0.0, 0.8, 1.8])
TRAP = 2  # a local minimum of depth 1
TEMPERATURES = 2.0, 0.5, 0.25
STEPS = 100_000


def walk_on_a_line(size):
    """Return the matrix that proposes either neighbour, or no move at an end."""
    selection = (np.eye(size, k=1) + np.eye(size, k=-1)) / 2
    return selection + np.diag(1 - selection.sum(1))


def draw_gibbs_measures(axes):
    for temperature in TEMPERATURES:
        axes.plot(to.markov.gibbs(ENERGIES, temperature), ".-", label=f"T = {temperature:g}")
    axes.set(title="The Gibbs measure", xlabel="state", ylabel="probability")
    behind = axes.twinx()
    behind.fill_between(range(len(ENERGIES)), ENERGIES, color="0.5", alpha=0.15, lw=0)
    behind.set(ylabel="energy (shaded)", ylim=(0, None))


def draw_convergence(axes, selection):
    for temperature in TEMPERATURES:
        chain = to.MarkovChain(to.markov.metropolis(selection, ENERGIES, temperature))
        distances = chain.distance_curve(5000)[1:]
        steps = np.arange(1, len(distances) + 1)
        [line] = axes.plot(steps, distances, label=f"T = {temperature:g}")
        doeblin = chain.doeblin(20)
        axes.plot(steps, (1 - doeblin.alpha) ** (steps // doeblin.l), ":", color=line.get_color())
    axes.set(title="Distance to it (dotted: Doeblin)", xlabel="steps", xscale="log")


def draw_annealing(axes, selection):
    for colour, c in ("C3", 1.5), ("C4", 0.4):
        schedule = to.schedules.Logarithmic(c)
        law = to.markov.annealing_law(selection, ENERGIES, schedule, STEPS, initial=TRAP)
        axes.plot(np.arange(1, STEPS + 1), law.mass_on_minimisers[1:], colour, label=f"c = {c:g}")
    axes.set(title="Chance of the optimum, at T = c / ln n", xlabel="steps", xscale="log")
    axes.set_ylim(0, 1)


def main(path="docs/images/why-annealing-works.png"):
    figure = Figure((12, 3.4), layout="constrained")
    panels, selection = figure.subplots(1, 3), walk_on_a_line(len(ENERGIES))
    draw_gibbs_measures(panels[0])
    draw_convergence(panels[1], selection)
    draw_annealing(panels[2], selection)
    for axes in panels:
        tidy(axes)
        axes.legend(frameon=False)
    save_figure(figure, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
