"""How the look-ahead's second step comes to stand for all the evaluations that remain.

The best of h tries reaches further into the tail than one try does, so they are valued as one try
on a posterior whose deviations are wider. The first step is judged on that same posterior;
otherwise exploring would seem to use up value, and be put off for ever.

The constants were fitted on sample paths and test functions other than those of docs/study.md.
"""

from typing import NamedTuple

from torchopt.bayes.acquisitions.step import Iteration

_WIDENING = 0.18  # deviations grow as this power of the number of tries
_DISCOUNT = 0.5  # and the second step's weight falls as this: other tries would find its point too

# A stationary model never believes that a valley or a cusp is done with, and would explore to the
# end. So on a continuous domain this share of the budget descends, with deviations this narrow.
_DESCENT, _NARROWING = 1 / 3, 0.65

# Exploring pays only if there is time to follow up on it. The widening is in full from the second
# of these numbers of evaluations for each dimension, and turns into a narrowing below the first.
_SCARCE, _AMPLE = 3, 5

_OPEN_ENDED = 20  # with no budget, the look-ahead plans to the next multiple of this


class Horizon(NamedTuple):
    """The factors on the posterior's deviations and on the value of the second step."""

    widening: float = 1.0
    second_weight: float = 1.0


def horizon(iteration: Iteration, dimensions: int | None = None) -> Horizon:
    """Return the widening and the second step's weight for the evaluations that remain.

    With two left they give two-step EI, and with one they give EI. `dimensions` is the number of
    parameters of a continuous domain, and None for a finite one.
    """
    if iteration.budget is None:
        budget, later = _OPEN_ENDED, -iteration.evaluation % _OPEN_ENDED
    else:
        budget, later = iteration.budget, iteration.remaining - 1
    if later <= 1:
        return Horizon(second_weight=later)
    if dimensions is None:
        return Horizon(later**_WIDENING, later**-_DISCOUNT)
    tries = later - int(_DESCENT * budget)
    ease = (budget / max(dimensions, 1) - _SCARCE) / (_AMPLE - _SCARCE)
    power = _WIDENING * min(max(ease, -0.5), 1)
    return Horizon(tries**power if tries > 1 else _NARROWING, later**-_DISCOUNT)
