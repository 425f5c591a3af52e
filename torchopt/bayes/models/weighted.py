"""A posterior in which improvement counts for more at some points than at others."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchopt.bayes.models.posterior import Posterior, Prediction


class WeightedGain(Posterior):
    """The process weight(x) × (f(x) - incumbent).

    It is Gaussian too, and its EI over zero is the weight times the EI of f. So every criterion,
    look-ahead included, takes the weight into account without knowing of it.
    """

    def __init__(
        self, plain: Posterior, incumbent: Tensor, log_weight: Callable[[Tensor], Tensor]
    ) -> None:
        self._plain, self._incumbent, self._log_weight = plain, incumbent, log_weight
        self.x, self.noise, self.stretch = plain.x, plain.noise, plain.stretch
        self.y = plain.y.where(log_weight(plain.x) > math.log(0.5), -math.inf)  # to search near

    def at(self, points: Tensor) -> Prediction:
        mean, variance, inputs, whitened = self._plain.at(points)
        log_weight = self._log_weight(points)
        # Far down, a logarithm of the logarithm keeps both the order and the variance in range.
        weight = log_weight.where(
            log_weight > -100, -100 - (-99 - log_weight).clamp_min(1).log()
        ).exp()
        gain, inputs = mean - self._incumbent[..., None], torch.cat([inputs, weight[..., None]], -1)
        return Prediction(weight * gain, weight * weight * variance, inputs, whitened)

    def covariance(self, a: Prediction, b: Prediction) -> Tensor:
        plain = (each._replace(inputs=each.inputs[..., :-1]) for each in (a, b))
        return a.inputs[..., -1:] * self._plain.covariance(*plain) * b.inputs[..., -1:].mT
