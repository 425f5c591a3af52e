"""The best outcome so far, by evaluation."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchopt.bayes.campaign import Campaign
from torchopt.plots.bayes.axes import outcome_label, wrapped
from torchopt.plots.style import tidy


def plot_convergence(campaign: Campaign, outcome: str) -> Figure:
    """Draw each result, and the best so far that meets the limits."""
    figure = Figure((8, 4.5), layout="constrained")
    axes, trials, aim = figure.add_subplot(), campaign.trials, campaign.goal.outcomes[outcome]
    numbers = np.arange(1, len(trials) + 1)
    values = np.array([trial.outcomes.get(outcome, math.nan) for trial in trials])
    best = [math.nan]
    for value, trial in zip(values, trials, strict=True):
        is_better = math.isnan(best[-1]) or aim.utility(value) > aim.utility(best[-1])
        best.append(value if is_better and campaign.goal.is_met(trial.outcomes) else best[-1])
    axes.plot(numbers, values, "o", color="0.6", markersize=4, label="evaluation")
    axes.step(numbers, best[1:], where="post", label="best so far")
    if failed := [n for n, trial in zip(numbers, trials, strict=True) if trial.status == "failed"]:
        edge = axes.get_xaxis_transform()
        axes.plot(failed, [0] * len(failed), "xC3", label="failed", transform=edge, clip_on=False)
    done = values[np.isfinite(values)]
    if len(done) and 0 < 100 * done.min() < done.max():
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("evaluation")
    axes.set_ylabel(wrapped(outcome_label(campaign, outcome)), parse_math=False)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
    tidy(axes)
    return figure
