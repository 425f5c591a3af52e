"""Adapt how often each option is tried, and how far its steps go.

An option earns time in proportion to how much its accepted moves change the energy for each unit
of work, which is the quality factor of Hustin and Sangiovanni-Vincentelli (1987). A count of
accepted moves would favour the smallest ones. Step sizes follow Rechenberg's success rule.

The functions take numbers in a kernel, and tensors on the tensor engine.
"""

from typing import Any

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import times

# The mix of options.
FADING = 0.995  # the part of each tally that outlasts an adaptation
EXPLORED = 0.05  # the part of the time that is shared as at first, whatever the options achieve
TINY = 1e-300

# The size of steps. `reach` is their median size at one site.
FIRST_REACH = 0.125  # of the site's range
LEAST_REACH = 1e-15  # of the site's range
LEAST_WHOLE_REACH = 0.25  # at which four steps in five are by 1
GROWTH = 1.3  # for each accepted step
SHRINKAGE = GROWTH**-0.3  # for each step, so that three in ten are accepted


@device_function
def merit(gain: Any, effort: Any, accepted: Any, all_gain: Any, all_effort: Any) -> Any:
    """Return an option's gain for its effort, relative to that of all options.

    Each option starts from one average accepted move, so one that was seldom tried is near 1.
    `accepted` counts the accepted moves of all options.
    """
    found = times(accepted, gain / (all_gain + TINY))
    expected = times(accepted, effort / (all_effort + TINY))
    return (found + 1.0) / (expected + 1.0)


@device_function
def step_weight(first_share: Any, relative_merit: Any, cost: Any, mean_cost: Any) -> Any:
    """Return a number in proportion to which an option should be given steps.

    A costly option gets fewer steps for the same time. The mean cost is added so that one whose
    moves are nearly all null, and so nearly free, does not fill a budget of steps.
    """
    time = first_share * (EXPLORED + times(1.0 - EXPLORED, relative_merit))
    return time / (cost + mean_cost)


@device_function
def uphill_chance(reach: Any, span: Any, is_whole: Any) -> Any:
    """Return the chance with which the thermostat should count an accepted step that went uphill.

    Steps adapt to be accepted at any temperature, so it is their size that shows how hot a chain
    is. Near a smooth minimum, the square of that size is proportional to the temperature.
    """
    size = reach / (FIRST_REACH * span)
    return size if is_whole != 0 else size * size
