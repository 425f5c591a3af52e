"""Rough timings of one CPU core, in seconds, from which a run is planned before it is measured."""

REPLICA_FLIP = 1e-9  # a proposal of one chain, among many side by side
EXCHANGE = 2e-8  # a proposal within the groups of a penalty QUBO
LANE_EDGE = 7.5e-8  # for one lane of a GPU to visit one edge, by the simulator's profile
WARP_MATING = 7  # times as long as a core's, by the simulator's profile


def flip(degree: float) -> float:
    """Return the time of one proposal of a single chain."""
    return 2e-9 + 2e-11 * degree


def packed_flip(degree: float) -> float:
    """Return the time of one proposal of a whole group of packed chains."""
    return 2e-9 + 8e-10 * degree


def mating(sites: int, edges: int, effort: int) -> float:
    """Return the time of one mating, whose anneal makes `effort` proposals for each spin."""
    return (2e-8 + 4e-9 * effort) * sites + 8e-9 * edges
