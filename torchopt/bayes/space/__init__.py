"""What may be tried: parameters, their constraints, and what is wanted of the outcomes."""

from torchopt.bayes.space.conditions import Conditional
from torchopt.bayes.space.constraints import Constraint, Linear, Mixture
from torchopt.bayes.space.parameters import Categorical, Integer, Ordinal, Parameter, Real
from torchopt.bayes.space.space import Point, Space, as_points, spanning

__all__ = [
    "Categorical",
    "Conditional",
    "Constraint",
    "Integer",
    "Linear",
    "Mixture",
    "Ordinal",
    "Parameter",
    "Point",
    "Real",
    "Space",
    "as_points",
    "spanning",
]
