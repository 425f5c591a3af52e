"""What makes a point worth evaluating.

An `Acquisition` scores points under the fitted models, and the search maximises it. A `Criterion`
is what the user names or writes: a function from a `Step` to scores. `choice` turns the models and
a criterion into the acquisition.
"""

from torchopt.bayes.acquisitions.choice import acquisition_for, improvement_of
from torchopt.bayes.acquisitions.criterion import Criterion, optimizers_criterion
from torchopt.bayes.acquisitions.draws import Draws, Stream
from torchopt.bayes.acquisitions.step import Iteration, ModelStep, Step

__all__ = [
    "Criterion",
    "Draws",
    "Iteration",
    "ModelStep",
    "Step",
    "Stream",
    "acquisition_for",
    "improvement_of",
    "optimizers_criterion",
]
