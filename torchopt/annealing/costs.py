"""Rough timings, in seconds, by which the loop plans before it has measured anything.

No run with a budget in steps and a given number of chains depends on them.
"""

PROPOSAL = 2e-8  # on one core, for a fused model that gives no figure of its own
FIRST_LAUNCH = 1e-4  # aimed at, so that a figure far too low does no harm
GPU_START = 1.0  # for its context, the compiler's import, and loading kernels
GPU_SEARCH = 0.1  # to set up and time a search on a GPU that has been started
GPU_COMPILATION = 20.0  # of a stepper's kernels, with their check against the CPU


def closing(state_size: int, chains: float) -> float:
    """Return the time to recompute the energies of all chains, and to evaluate the best exactly."""
    return 1e-3 + state_size * (3e-9 * chains + 6e-8)
