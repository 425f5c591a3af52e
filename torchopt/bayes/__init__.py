"""Bayesian optimisation: kriging, one- and two-step expected improvement, and ask and tell.

Everything below `BayesOptimizer` maximises, works in float64 and takes any leading batch shape,
written `...`. A *gain* is a posterior mean less the incumbent, the best value so far.
"""

from torchopt.bayes.acquisition import LookaheadExpectedImprovement, TwoStepExpectedImprovement
from torchopt.bayes.optimizer import BayesOptimizer
from torchopt.bayes.proposal import SpaceExhaustedError
from torchopt.bayes.space import Categorical, Conditional, Integer, Linear, Mixture, Ordinal, Real

__all__ = ["BayesOptimizer", "SpaceExhaustedError"]
__all__ += ["LookaheadExpectedImprovement", "TwoStepExpectedImprovement"]
__all__ += ["Categorical", "Conditional", "Integer", "Linear", "Mixture", "Ordinal", "Real"]
