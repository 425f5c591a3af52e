"""The Metropolis loop, for every problem and both devices.

The lanes try the next proposals at once, and the first that is accepted is applied. A refusal
leaves the state alone and draws are keyed by step, so this is the serial chain, step for step.
"""

from typing import Any, NamedTuple

from torchopt.annealing.engines.fused.draws import accepts, draw
from torchopt.annealing.engines.fused.lanes import Array, first_lane, i64, lane, lanes, sync, u64
from torchopt.annealing.engines.fused.model import apply, propose
from torchopt.runtime.kernels import rule


class Rounds(NamedTuple):
    moves: Any
    sites: int
    variants: int
    in_order: int
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    round_steps: int
    coldness: Array  # 1 / temperature: [rounds, 1] or [rounds, chains]
    target: float
    energies: Array
    accepted: Array
    best_states: Array
    best_energies: Array
    best_steps: Array


@rule
def metropolis(job: Rounds, state: Array, chain: int, worker: int) -> None:
    key = draw(job.seed, job.first_chain + chain)
    energy, best, accepted = job.energies[chain], job.best_energies[chain], 0
    column = min(chain, job.coldness.shape[1] - 1)
    step, site = job.first_step, job.first_step % job.sites
    for level in range(job.coldness.shape[0]):
        coldness = job.coldness[level, column]
        stop = min(step + job.round_steps, job.last_step)
        while step < stop:
            bits = draw(key, step + lane())
            delta, move = _proposal(job, state, _ahead(job, site, lane()), bits)
            winner = first_lane(accepts(delta * coldness, bits) and step + lane() < stop)
            tried = min(lanes(), stop - step)
            if winner >= 0:
                tried = winner + 1
                if lanes() > 1:
                    bits = draw(key, step + winner)
                    delta, move = _proposal(job, state, _ahead(job, site, winner), bits)
                    sync()
                apply(job.moves, state, move)
                sync()
                energy += delta
                accepted += 1
            step, site = step + tried, _ahead(job, site, tried)
        if job.target < best and energy < best:
            best = energy
            for k in range(lane(), job.best_states.shape[1], lanes()):
                job.best_states[chain, u64(k)] = state[u64(k)]
            job.best_steps[chain] = step
    sync()
    job.energies[chain], job.best_energies[chain], job.accepted[chain] = energy, best, accepted


@rule
def _ahead(job: Rounds, site: int, count: int) -> int:
    site += count
    while count and site >= job.sites:
        site -= job.sites
    return site


@rule
def _proposal(job: Rounds, state: Array, site: int, bits: int) -> tuple[float, Any]:
    """The low 40 bits are a fraction: its first digit is the site, and its next the variant."""
    mask = u64(2**40 - 1)
    fraction = bits & mask
    if not job.in_order:
        fraction *= u64(job.sites)
        site = i64(fraction >> u64(40))
    return propose(job.moves, state, site, i64(((fraction & mask) * u64(job.variants)) >> u64(40)))
