"""The keys that keep a run's random streams apart."""

from enum import IntEnum, unique


@unique
class Stream(IntEnum):
    """The first key given to `derive_seed`. Kernels draw from the seed with no key."""

    STARTS = 1
    TENSOR_STEPS = 2
    MATINGS = 3
    SWAPS = 4
    RESAMPLING = 5
    SEED_SOLUTIONS = 6
    CHECK_OF_STARTS = 7
    PILOT = 8
    DRIVER = 9  # for a problem's own driver
