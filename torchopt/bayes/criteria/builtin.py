"""Expected improvement over one, two and three steps, as scores of a `Step`."""

from functools import partial

import torch
from torch import Tensor

from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.bayes.criteria.step import Step
from torchopt.bayes.criteria.two_step import REWARDS, Belief, TwoStep
from torchopt.runtime.errors import InputError, choose

MAX_THREE_STEP_POINTS = 64
_SHORTLIST = 4


def random(step: Step) -> Tensor:
    return step.uniform(step.mean.shape[-1])


def ei(step: Step) -> Tensor:
    return step.log_ei


def two_step_ei(step: Step, reward: str = "total", num_fantasies: int = 32) -> Tensor:
    """The two-step value of the few points that could be the best, and -inf elsewhere."""
    stream = step.iteration.draws.shared()
    criterion = two_step_criterion(stream, step.mean.device, reward, num_fantasies)
    inner, covariance = Belief(step.gain, step.variance), step.borrow_covariance()
    rough = criterion.rough_values(inner, inner, covariance, step.noise)
    # EI's own choice always passes: it is the best when every value is too small for float32.
    greedy = step.log_ei.where(step.unseen, -torch.inf).argmax(1, keepdim=True)
    rough = rough.scatter_(1, greedy, torch.inf).where(step.unseen, -torch.inf)
    rows = rough.argsort(descending=True, stable=True)[:, :_SHORTLIST]
    outer = Belief(*(moment.gather(1, rows) for moment in inner))
    shortlisted = covariance.gather(1, rows[..., None].expand(-1, -1, covariance.shape[-1]))
    values = criterion.values(outer, inner, shortlisted, step.noise)
    return torch.full_like(step.mean, -torch.inf).scatter_(1, rows, values)


def three_step_ei(step: Step, num_fantasies: int = 16) -> Tensor:
    """EI, plus the expected best two-step value after each fantasy. Its cost is m³ k²."""
    if step.mean.shape[-1] > MAX_THREE_STEP_POINTS:
        raise InputError(f"three_step_ei needs a set of {MAX_THREE_STEP_POINTS} points at most")
    if step.remaining < 3:
        return two_step_ei(step, num_fantasies=num_fantasies)
    stream = step.iteration.draws.shared()
    criterion = two_step_criterion(stream, step.mean.device, "total", num_fantasies)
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


def two_step_criterion(
    generator: torch.Generator | None, device: torch.device, reward: str, num_fantasies: int
) -> TwoStep:
    fantasies = draw_fantasies(num_fantasies, generator, device)
    return TwoStep(fantasies, choose("reward", reward, REWARDS))
