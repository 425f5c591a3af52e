"""The search's model of an outcome that only has to stay within limits.

What matters is accuracy near the limit, and far values of either sign can be huge. So the warp is
straight at the limit and logarithmic on both sides, as in Eriksson and Poloczek's SCBO (2021).
"""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from torchopt.bayes.models.fit import SUBSET
from torchopt.bayes.models.kernels import Hyperparameters, build_model
from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.models.state import SurrogateState
from torchopt.bayes.models.surrogate import Surrogate, Warp, fit_warped, possible_warps
from torchopt.bayes.space.goal import Outcome


class _CentredWarp(Warp):
    def apply(self, y: Tensor) -> Tensor:
        return self.knee * ((y - self.top) / self.unit / self.knee).asinh()

    def undo(self, warped: Tensor) -> Tensor:
        return self.top + self.unit * self.knee * (warped / self.knee).clamp(-100, 100).sinh()


@dataclass
class _CentredState(SurrogateState):
    centre: float = 0.0

    @cached_property
    def surrogate(self) -> Surrogate:
        x, y, usual = self.x, self.y, possible_warps(self.y, self.assumptions)
        unit = (y - self.centre).abs().median().clamp_min(1e-6 * usual.unit)
        warps = _CentredWarp(*usual._replace(top=y.new_tensor([self.centre]), unit=unit))
        start = (
            self.start if self.start is not None and len(self.start) == len(warps.knee) else None
        )
        fits = fit_warped(x, y, self.noise, warps, self.assumptions, start)
        best = int(fits.evidence.argmax())
        warp = warps._replace(knee=warps.knee[best])
        found = Hyperparameters(*(each[best] for each in fits.hyperparameters))
        model = build_model(self.assumptions.kernel, x, warp.apply(y), found)
        return Surrogate(Posterior(model), warp, fits.logarithms)


def centred_on_limit(state: SurrogateState, outcome: Outcome) -> SurrogateState:
    """`state` with that warp, unless it is also an objective, a user's model or of many runs."""
    if outcome.aim is not None or state.assumptions.build or len(state.y) > SUBSET:
        return state
    ends = [end for end in (outcome.low, outcome.high) if math.isfinite(end)]
    return _CentredState(**vars(state), centre=outcome.sign * sum(ends) / len(ends))
