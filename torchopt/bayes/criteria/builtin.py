"""Expected improvement over one step, two, three or the whole budget, as scores of a `Step`."""

from functools import partial

import torch
from torch import Tensor

from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.bayes.criteria.horizon import Horizon, horizon
from torchopt.bayes.criteria.improvement import log_expected_improvement
from torchopt.bayes.criteria.step import Step
from torchopt.bayes.criteria.two_step import REWARDS, Belief, TwoStep
from torchopt.runtime.errors import InputError

MAX_THREE_STEP_POINTS = 64
_CONTENDERS, _SHORTLIST = 32, 4


def random(step: Step) -> Tensor:
    return step.uniform(step.mean.shape[-1])


def ei(step: Step) -> Tensor:
    return step.log_ei


def two_step_ei(step: Step, reward: str = "total", num_fantasies: int = 32) -> Tensor:
    return _two_step_scores(step, Horizon(), reward, num_fantasies)


def lookahead(step: Step, num_fantasies: int = 32) -> Tensor:
    """Two-step EI in which the second step stands for all the evaluations that remain."""
    return _two_step_scores(step, horizon(step.iteration, False), "total", num_fantasies)


def _two_step_scores(step: Step, reach: Horizon, reward: str, num_fantasies: int) -> Tensor:
    """The value of the few points that could be the best, and -inf elsewhere."""
    fantasies = draw_fantasies(num_fantasies, step.iteration.draws.shared(), step.mean.device)
    criterion = TwoStep(fantasies, REWARDS[reward], reach.second_weight)
    inner, covariance = Belief(step.gain / reach.widening, step.variance), step.borrow_covariance()
    # EI's own choice always passes: it is the best when every value is too small for float32.
    greedy = log_expected_improvement(inner.gain, inner.sd).where(step.unseen, -torch.inf)

    def moments(rows: Tensor) -> tuple[Belief, Belief, Tensor, Tensor]:
        outer = Belief(*(moment.gather(1, rows) for moment in inner))
        shown = covariance.gather(1, rows[..., None].expand(-1, -1, covariance.shape[-1]))
        return outer, inner, shown, step.noise

    if reach.second_weight < 1:  # the first step weighs most, so only the best at it can win
        rows = greedy.argsort(descending=True, stable=True)[:, :_CONTENDERS]
        rough = torch.full_like(greedy, -torch.inf)
        rough.scatter_(1, rows, criterion.rough_values(*moments(rows)))
    else:
        rough = criterion.rough_values(inner, inner, covariance, step.noise)
    rough = rough.scatter_(1, greedy.argmax(1, True), torch.inf).where(step.unseen, -torch.inf)
    rows = rough.argsort(descending=True, stable=True)[:, :_SHORTLIST]
    values = criterion.values(*moments(rows))
    return torch.full_like(step.mean, -torch.inf).scatter_(1, rows, values)


def three_step_ei(step: Step, num_fantasies: int = 16) -> Tensor:
    """EI, plus the expected best two-step value after each fantasy. Its cost is m³ k²."""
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
