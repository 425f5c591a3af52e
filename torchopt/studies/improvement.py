"""The optimiser's criteria as scores of a `Step`, and their extension to a horizon of three."""

import torch
from torch import Tensor

from torchopt.bayes.fantasies import draw_fantasies
from torchopt.bayes.improvement import expected_improvement
from torchopt.bayes.search import take
from torchopt.bayes.two_step import REWARDS, Belief, TwoStep
from torchopt.studies.screen import shortlist
from torchopt.studies.steps import Step

MAX_THREE_STEP_POINTS = 64


def ei(step: Step) -> Tensor:
    return step.log_ei


def two_step_ei(step: Step, reward: str = "total", num_fantasies: int = 32) -> Tensor:
    """The two-step value of the few points that could be the best, and -inf elsewhere."""
    criterion = two_step_criterion(step.generator(), step.mean.device, reward, num_fantasies)
    inner, covariance = Belief(step.gain, step.variance), step.borrow_covariance()
    rows = shortlist(criterion, step, covariance)
    outer = Belief(*(moment.gather(1, rows) for moment in inner))
    values = criterion.on_finite_set(outer, inner, take(covariance, rows), step.noise)[0]
    return torch.full_like(step.mean, -torch.inf).scatter_(1, rows, values)


def three_step_ei(step: Step, num_fantasies: int = 16) -> Tensor:
    """EI, plus the expected best two-step value after each fantasy. Its cost is m³ k²."""
    if step.remaining < 3:
        return two_step_ei(step, num_fantasies=num_fantasies)
    criterion = two_step_criterion(step.generator(), step.mean.device, "total", num_fantasies)
    gain, variance, covariance = step.gain, step.variance, step.covariance()
    everywhere = Belief(gain[..., None], variance[..., None])
    later = torch.empty_like(gain)
    for x in range(gain.shape[-1]):
        first, column = Belief(gain[:, x, None], variance[:, x, None]), covariance[:, x, :, None]
        gains, sd = criterion.after(first, everywhere, column, step.noise)
        left = covariance - column * column.mT / (first.variance + step.noise)[..., None]
        belief = Belief(gains.mT, sd.square().mT.expand(-1, num_fantasies, -1))
        lefts = left[:, None].expand(-1, num_fantasies, -1, -1)
        values = criterion.on_finite_set(belief, belief, lefts, step.noise[..., None])[0]
        later[:, x] = (values.amax(-1) * criterion.fantasies.weights).sum(-1)
    return expected_improvement(gain, step.sd) + later


def two_step_criterion(
    generator: torch.Generator, device: torch.device, reward: str, num_fantasies: int
) -> TwoStep:
    return TwoStep(draw_fantasies(num_fantasies, generator, device), REWARDS[reward])
