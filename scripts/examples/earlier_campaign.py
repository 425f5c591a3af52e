"""Let an earlier campaign inform a new one, through BoTorch's multi-task model.

A reaction was tuned for one substrate. A related substrate behaves alike, but not the same, and
the model learns how far the old results carry over.
"""

import math

import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import MultiTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from matplotlib.figure import Figure

import torchopt as to

SPACE = {"temperature": (40, 120), "hours": (1, 8), "ph": (4, 10)}
EARLIER, NEW = 0, 1  # the tasks


def reaction(best_temperature, best_ph, ceiling):
    """Return a simulated reaction, as a function from a recipe to its yield."""

    def run(temperature, hours, ph):
        offset = ((temperature - best_temperature) / 25) ** 2 + ((ph - best_ph) / 2) ** 2
        return ceiling * math.exp(-offset - ((hours - 5.5) / 3) ** 2)

    return run


earlier = to.BayesOptimizer(SPACE, direction="maximize", budget=20, seed=0)
earlier.run(reaction(95, 5.5, ceiling=90))

# The optimiser gives its model points of the unit cube, so the old runs must be scaled alike.
low, high = torch.tensor([*SPACE.values()], dtype=torch.float64).T
earlier_X = (torch.tensor(earlier.history[[*SPACE]].to_numpy()) - low) / (high - low)
earlier_Y = torch.tensor(earlier.history[["value"]].to_numpy())


def with_task(X, task):
    """Add the column that tells the model which campaign a run belongs to."""
    return torch.cat([X, torch.full_like(X[:, :1], task)], dim=1)


def build(X, Y):
    """Fit one model to both campaigns, which predicts the new one."""
    inputs = torch.cat([with_task(earlier_X, EARLIER), with_task(X, NEW)])
    model = MultiTaskGP(inputs, torch.cat([earlier_Y, Y]), task_feature=-1, output_tasks=[NEW])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


torch.manual_seed(0)  # BoTorch starts the fit of the tasks' correlation from random values
figure = Figure(layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "run", "ylabel": "best yield so far"})
for label, model in {"informed by the earlier campaign": build, "on its own": None}.items():
    new = to.BayesOptimizer(SPACE, direction="maximize", model=model, budget=6, initial=3, seed=1)
    print(f"{label}: a yield of {new.run(reaction(90, 5.8, ceiling=75)).value:.0f} of 75")
    axes.plot(new.history["value"].cummax(), marker="o", label=label)
axes.legend()
figure.savefig("earlier_campaign.png")
