"""Rough timings of one CPU core, in seconds, from which runs are planned before any is measured.

They size first launches, default populations and the time kept back at the end. No run with a
budget in steps and a given number of chains depends on them.
"""

PROPOSAL = 2e-8  # of a fused model that gives no figure of its own
REPLICA_PROPOSAL = 1e-9  # on a sparse binary problem, with many chains side by side
FIRST_LAUNCH = 1e-4  # aimed at, so that a figure far too low does no harm
GPU_THREAD = 50  # times as long as a core, at following links
EXCHANGE = 2e-8  # a proposal within the groups of a penalty QUBO
EXACT_TERM = 3e-9  # of the value of a QUBO or an assignment
GPU_START = 1.0  # its context, the compiler's import, and loading kernels
GPU_SEARCH = 0.1  # to set up and time a search on a GPU that has been started
GPU_COMPILATION = 20.0  # of a stepper's kernels, with their check against the CPU
LINEAR_ASSIGNMENT_ENTRY = 5e-8


def closing(state_size: int, chains: float) -> float:
    """To recompute the energies of all chains, and to evaluate the best exactly."""
    return 1e-3 + state_size * (3e-9 * chains + 6e-8)


def binary_proposal(degree: float) -> float:
    return 2e-9 + 2e-11 * degree


def packed_proposal(degree: float) -> float:
    """For a whole group of chains."""
    return 2e-9 + 8e-10 * degree


def patch_mating(sites: int, edges: int, effort: int) -> float:
    return (2e-8 + 4e-9 * effort) * sites + 8e-9 * edges


def qap_proposal(size: int) -> float:
    return 8e-9 + 3e-12 * size * size


def tour_recombination(cities: int) -> float:
    """To anneal one chain and breed it to convergence."""
    return 1.1e-5 * (cities + 50) * (1 + cities / 25_000)


def tour_descent(cities: int) -> float:
    """For Lin-Kernighan moves to take one tour from its start to a local optimum."""
    return 9e-6 * cities * (1 + cities / 700_000)


def tour_breeding(cities: int) -> float:
    """To breed one such tour to convergence."""
    return 5e-6 * cities * (1 + cities / 100_000)
