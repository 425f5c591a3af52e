"""What may be tried: parameters, their constraints, and their place in the unit cube."""

from torchopt.bayes.space.constraints import Linear, Mixture
from torchopt.bayes.space.parameters import Categorical, Integer, Parameter, Real
from torchopt.bayes.space.space import Point, Space, as_points, spanning

__all__ = ["Categorical", "Integer", "Linear", "Mixture", "Parameter", "Point", "Real", "Space"]
__all__ += ["as_points", "spanning"]
