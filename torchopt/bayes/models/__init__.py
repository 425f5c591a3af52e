"""Gaussian-process models of the outcomes: their fit, their posteriors and their predictions."""

from torchopt.bayes.models.assumptions import Assumptions
from torchopt.bayes.models.devices import choose_device
from torchopt.bayes.models.model_set import ModelSet
from torchopt.bayes.models.outcome import QUICK_OBSERVATIONS, OutcomeModel

__all__ = ["QUICK_OBSERVATIONS", "Assumptions", "ModelSet", "OutcomeModel", "choose_device"]
