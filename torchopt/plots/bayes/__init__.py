"""The plots of a Bayesian optimisation, by name."""

from torchopt.plots.bayes.convergence import plot_convergence
from torchopt.plots.bayes.model import plot_effects, plot_model, plot_validation
from torchopt.plots.bayes.pareto import plot_pareto
from torchopt.plots.bayes.posterior import plot_posterior

PLOTS = {
    "convergence": plot_convergence,
    "posterior": plot_posterior,
    "effects": plot_effects,
    "validation": plot_validation,
    "model": plot_model,
    "pareto": plot_pareto,
}
