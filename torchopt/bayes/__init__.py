"""Bayesian optimisation: kriging, one- and two-step expected improvement, and ask and tell.

Everything below `BayesOptimizer` maximises, works in float64 and takes any leading batch shape,
written `...`. A *gain* is a posterior mean less the incumbent, the best value so far.

Names load on first use: only the acquisition function needs BoTorch, which is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchopt.bayes.acquisition import TwoStepExpectedImprovement as TwoStepExpectedImprovement
    from torchopt.bayes.constraints import Linear as Linear
    from torchopt.bayes.constraints import Mixture as Mixture
    from torchopt.bayes.optimizer import BayesOptimizer as BayesOptimizer
    from torchopt.bayes.parameters import Categorical as Categorical
    from torchopt.bayes.parameters import Integer as Integer
    from torchopt.bayes.parameters import Real as Real
    from torchopt.bayes.planner import SpaceExhaustedError as SpaceExhaustedError

_HOMES = {
    "BayesOptimizer": "optimizer",
    "Categorical": "parameters",
    "Integer": "parameters",
    "Linear": "constraints",
    "Mixture": "constraints",
    "Real": "parameters",
    "SpaceExhaustedError": "planner",
    "TwoStepExpectedImprovement": "acquisition",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
