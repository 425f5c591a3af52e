"""Paired comparisons of criteria over many replicates, which advance together as one batch.

Shapes are written with `replicates` first, m points, d dimensions and k fantasies. Inside a study
everything maximises, in float64, over the unit cube.
"""

from torchopt.studies.criteria import Criterion
from torchopt.studies.functions import Function
from torchopt.studies.paths import Paths
from torchopt.studies.results import Results
from torchopt.studies.run import run_study
from torchopt.studies.steps import Step
from torchopt.studies.study import Model, Study

__all__ = ["Criterion", "Function", "Model", "Paths", "Results", "Step", "Study", "run_study"]
