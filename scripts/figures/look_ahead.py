"""Draw docs/images/look-ahead.png: one posterior, and where three criteria would evaluate next.

python scripts/figures/look_ahead.py [FILE]
"""

import sys
from pathlib import Path

import torch
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel
from matplotlib.figure import Figure

from torchopt.bayes import LookaheadExpectedImprovement
from torchopt.plots.saving import save_figure
from torchopt.plots.style import tidy

IMAGE = Path(__file__).parents[2] / "docs" / "images" / "look-ahead.png"
REMAINING = {"EI (1 evaluation left)": 1, "Two-step EI (2 left)": 2, "Look-ahead (20 left)": 20}


def function(x):
    """Return a curve with a low peak that the observations have found, and a high one."""
    return 1.2 * (-(((x - 0.22) / 0.11) ** 2)).exp() + 2 * (-(((x - 0.74) / 0.08) ** 2)).exp() - 0.3


x = torch.tensor([[0.02], [0.13], [0.32], [0.5], [0.95]], dtype=torch.float64)
kernel = MaternKernel(2.5).double()
kernel.lengthscale = 0.2
y = function(x)
model = SingleTaskGP(x, y, torch.full_like(y, 1e-6), covar_module=kernel, outcome_transform=None)
grid = torch.linspace(0, 1, 400, dtype=torch.float64)[:, None]
posterior = model.posterior(grid)
mean, sd = posterior.mean.detach()[:, 0], posterior.variance.detach()[:, 0].sqrt()

figure = Figure(figsize=(8, 5), layout="constrained")
top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
top.fill_between(grid[:, 0], mean - 2 * sd, mean + 2 * sd, color="0.88", label="95% interval")
top.plot(grid, mean, color="0.3", label="Posterior mean")
top.plot(grid, function(grid), ":", color="0.3", label="Unknown function")
top.plot(x, y, "ko", label="Observations")
for label, remaining in REMAINING.items():
    acquisition = LookaheadExpectedImprovement(model, grid[[0, -1]], remaining)
    values = acquisition(grid[:, None])
    (line,) = bottom.plot(grid, values / values.max(), label=label)
    bottom.plot(grid[values.argmax()], 1, "v", color=line.get_color(), markersize=9)
    top.axvline(float(grid[values.argmax()]), color=line.get_color(), linewidth=1)
top.set(ylabel="Outcome", title="With more evaluations left, it pays to explore")
bottom.set(xlabel="Parameter", ylabel="Value over its maximum", xlim=(0, 1))
for axes in top, bottom:
    tidy(axes)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
save_figure(figure, sys.argv[1] if len(sys.argv) > 1 else IMAGE)
