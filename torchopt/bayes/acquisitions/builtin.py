"""The built-in criteria, each a function from a `Step` to scores."""

from functools import partial

import torch
from torch import Tensor

from torchopt.bayes.acquisitions.horizon import Horizon, horizon
from torchopt.bayes.acquisitions.normal import log_expected_improvement
from torchopt.bayes.acquisitions.step import Step
from torchopt.bayes.acquisitions.two_step import REWARDS, Belief, TwoStep
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.runtime.errors import InputError

MAX_THREE_STEP_POINTS = 64


def random(step: Step) -> Tensor:
    """Give every point the same chance."""
    return step.uniform(step.mean.shape[-1])


def ei(step: Step) -> Tensor:
    """Return the logarithm of the expected improvement."""
    return step.log_ei


def widened_ei(step: Step) -> Tensor:
    """Return the logarithm of EI with the look-ahead's wider deviations, but no second step."""
    return log_expected_improvement(step.gain / horizon(step.iteration).widening, step.sd)


def two_step_ei(step: Step, reward: str = "total", num_fantasies: int = 32) -> Tensor:
    """Return the expected improvement of a point and the best next one."""
    return _two_step_scores(step, Horizon(), reward, num_fantasies)


def lookahead(step: Step, num_fantasies: int = 32) -> Tensor:
    """Return two-step EI in which the second step stands for all the evaluations that remain."""
    return _two_step_scores(step, horizon(step.iteration), "total", num_fantasies)


def _two_step_scores(step: Step, reach: Horizon, reward: str, num_fantasies: int) -> Tensor:
    fantasies = draw_fantasies(num_fantasies, step.iteration.draws.shared(), step.mean.device)
    two_step = TwoStep(fantasies, REWARDS[reward], reach.second_weight)
    belief = Belief(step.gain / reach.widening, step.variance)
    return two_step.best_values(belief, step.borrow_covariance(), step.noise, step.unseen)


def three_step_ei(step: Step, num_fantasies: int = 16) -> Tensor:
    """Return the expected improvement of a point and the best two after it.

    The cost is m³ k², for m points and k fantasies.
    """
    if step.mean.shape[-1] > MAX_THREE_STEP_POINTS:
        raise InputError(f"three_step_ei needs a set of {MAX_THREE_STEP_POINTS} points at most")
    if step.remaining < 3:
        return two_step_ei(step, num_fantasies=num_fantasies)
    stream = step.iteration.draws.shared()
    criterion = TwoStep(draw_fantasies(num_fantasies, stream, step.mean.device))
    gain, variance, covariance = step.gain, step.variance, step.covariance()
    everywhere, later = Belief(gain[..., None], variance[..., None]), torch.empty_like(gain)
    each_fantasy = partial(torch.repeat_interleave, repeats=num_fantasies, dim=0)
    for x in range(gain.shape[-1]):
        first, column = Belief(gain[:, x, None], variance[:, x, None]), covariance[:, x, :, None]
        after = criterion.after(first, everywhere, column, step.noise)
        left = covariance - column * column.mT / (first.variance + step.noise)[..., None]
        belief = Belief(after.gain.mT.flatten(0, 1), each_fantasy(after.variance[..., 0]))
        values = criterion.rough_values(belief, belief, *map(each_fantasy, (left, step.noise)))
        best = values.amax(-1).view(-1, num_fantasies)
        later[:, x] = (best * criterion.fantasies.weights).sum(-1)
    return step.log_ei.exp() + later
