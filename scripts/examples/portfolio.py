"""Hold ten of a hundred assets in equal shares, with the least risk for each level of return."""

import torch
from matplotlib.figure import Figure

import torchopt as to
from torchopt.variables import Arrangement

ASSETS, HELD = 100, 10
source = torch.Generator().manual_seed(0)
loadings = 0.06 + 0.06 * torch.randn(ASSETS, 4, generator=source, dtype=torch.float64)
covariance = loadings @ loadings.T + 0.02 * torch.eye(ASSETS)
returns = 0.02 + 0.15 * loadings.sum(1) + 0.01 * torch.randn(ASSETS, generator=source)


def risk(held, wanted=None):
    return ((held @ covariance) * held).sum(1).sqrt() / HELD


def shortfall(held, wanted):
    return wanted - held @ returns / HELD


choices = Arrangement((torch.arange(ASSETS) < HELD).double())  # always ten ones
frontier = []
for wanted in 0.03, 0.04, 0.05, 0.06, 0.07, 0.08:
    limits = {"return": shortfall}
    problem = to.Energy(risk, choices, constraints=limits, args=(wanted,))
    result = to.anneal(problem, steps=200_000, chains=2, seed=0)
    print(f"At least {wanted:.0%}: {result}")
    frontier.append(result.solution)

figure = Figure(figsize=(6, 4.5), layout="constrained")
axes = figure.add_subplot(xlabel="Risk (standard deviation)", ylabel="Expected return")
for held, style, label in (
    (choices.random(2000, source), ".", "Random"),
    (torch.stack(frontier), "o-", "Annealed"),
):
    axes.plot(risk(held), held @ returns / HELD, style, markersize=4, label=label)
axes.legend(title="Ten assets")
figure.savefig("portfolio.png", dpi=130)
