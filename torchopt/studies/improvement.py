"""The optimiser's criteria as scores of a `Step`, and their extension to a horizon of three."""

from functools import partial

import torch
from torch import Tensor

from torchopt.bayes.fantasies import draw_fantasies
from torchopt.bayes.improvement import expected_improvement
from torchopt.bayes.search import take
from torchopt.bayes.two_step import REWARDS, Belief, TwoStep
from torchopt.studies.screen import rough_values
from torchopt.studies.steps import Step

MAX_THREE_STEP_POINTS = 64
_SHORTLIST = 4


def ei(step: Step) -> Tensor:
    return step.log_ei


def two_step_ei(step: Step, reward: str = "total", num_fantasies: int = 32) -> Tensor:
    """The two-step value of the few points that could be the best, and -inf elsewhere."""
    criterion = two_step_criterion(step.generator(), step.mean.device, reward, num_fantasies)
    inner, covariance = Belief(step.gain, step.variance), step.borrow_covariance()
    rough = rough_values(criterion, inner, covariance, step.noise)
    # EI's own choice always passes: it is the best when every value is too small for float32.
    greedy = step.log_ei.where(step.unseen, -torch.inf).argmax(1, keepdim=True)
    rough = rough.scatter_(1, greedy, torch.inf).where(step.unseen, -torch.inf)
    rows = rough.argsort(descending=True, stable=True)[:, :_SHORTLIST]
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
    each_fantasy = partial(torch.repeat_interleave, repeats=num_fantasies, dim=0)
    for x in range(gain.shape[-1]):
        first, column = Belief(gain[:, x, None], variance[:, x, None]), covariance[:, x, :, None]
        gains, sd = criterion.after(first, everywhere, column, step.noise)
        left = covariance - column * column.mT / (first.variance + step.noise)[..., None]
        belief = Belief(gains.mT.flatten(0, 1), each_fantasy(sd[..., 0].square()))
        values = rough_values(criterion, belief, each_fantasy(left), each_fantasy(step.noise))
        later[:, x] = (values.amax(-1).view(-1, num_fantasies) * criterion.fantasies.weights).sum(
            -1
        )
    return expected_improvement(gain, step.sd) + later


def two_step_criterion(
    generator: torch.Generator, device: torch.device, reward: str, num_fantasies: int
) -> TwoStep:
    return TwoStep(draw_fantasies(num_fantasies, generator, device), REWARDS[reward])
