"""Paired comparisons of criteria over many replicates, which advance together as one batch.

Shapes are written with `replicates` first, m points, d dimensions and k fantasies. Inside a study
everything maximises, in float64, over the unit cube.
"""

from torchopt.bayes.acquisitions.criterion import Criterion
from torchopt.bayes.acquisitions.step import Step
from torchopt.studies.objectives.functions import Function
from torchopt.studies.objectives.paths import Paths
from torchopt.studies.results.results import Results
from torchopt.studies.settings.study import Model, Study
from torchopt.studies.simulate.run import run_study

__all__ = ["Criterion", "Function", "Model", "Paths", "Results", "Step", "Study", "run_study"]
