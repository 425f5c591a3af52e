"""Bayesian optimisation: kriging, one- and two-step expected improvement, and ask and tell.

Everything below `BayesOptimizer` maximises, works in float64 and takes any leading batch shape,
written `...`. A *gain* is a posterior mean less the incumbent, the best value so far.
"""

from typing import TYPE_CHECKING, Any

from torchopt.bayes.campaign import SpaceExhaustedError
from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.results import Estimate, Recommendation
from torchopt.bayes.space import Categorical, Conditional, Integer, Linear, Mixture, Ordinal, Real
from torchopt.bayes.trials import Trial

if TYPE_CHECKING:
    from torchopt.bayes.search.botorch import (
        LookaheadExpectedImprovement,
        TwoStepExpectedImprovement,
    )

__all__ = [
    "BayesOptimizer",
    "Categorical",
    "Conditional",
    "Estimate",
    "Integer",
    "Linear",
    "LookaheadExpectedImprovement",
    "Mixture",
    "Ordinal",
    "Real",
    "Recommendation",
    "SpaceExhaustedError",
    "Trial",
    "TwoStepExpectedImprovement",
]


def __getattr__(name: str) -> Any:
    """Import the BoTorch acquisitions on first use, since registering them takes half a second."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from torchopt.bayes.search import botorch

    return getattr(botorch, name)
