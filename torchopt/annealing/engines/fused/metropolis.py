"""The Metropolis loop, for every problem and both devices.

Several proposals are tried at once: by the lanes of a warp, or by a CPU's vector units. Draws are
keyed by step, and a refusal leaves the state alone, so this is the serial chain, step for step.
"""

from typing import Any, NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from torchopt.annealing.engines.fused.model import apply, propose
from torchopt.kernels.draws import accepts, accepts_without_branches, draw
from torchopt.kernels.lanes import Array, first_lane, i64, lane, lanes, sync, u64
from torchopt.kernels.rules import method, rule

Chain = tuple[int, int, float, int]  # its step, its site, its energy and its accepted moves


class Rounds(NamedTuple):
    moves: Any
    sites: int
    variants: int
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

    def advance(self, state: Array, key: int, coldness: float, stop: int, now: Chain) -> Chain:
        return _singly(self, state, key, coldness, stop, now, False)


class RoundsInOrder(Rounds):
    """Sweeps the sites in turn. As a type, not a flag, a site need not wait for its draw."""

    def advance(self, state: Array, key: int, coldness: float, stop: int, now: Chain) -> Chain:
        return _singly(self, state, key, coldness, stop, now, True)


class RoundsInRuns(Rounds):
    """For one move a site, taken in order, in runs that do not affect each other's proposals.

    `moves.run_ends[site]` is the first site past the run.
    """

    def advance(self, state: Array, key: int, coldness: float, stop: int, now: Chain) -> Chain:
        """Decide a stretch of a run at once, and then apply all that was accepted."""
        step, site, energy, accepted = now
        widest = lanes() if lanes() > 1 else 64
        while step < stop:
            width = min(min(widest, stop - step), self.moves.run_ends[u64(site)] - site)
            votes = u64(0)  # this lane's
            for k in range(lane(), width, lanes()):
                rise = propose(self.moves, state, site + k, 0)[0] * coldness
                votes |= u64(accepts_without_branches(rise, draw(key, step + k))) << u64(k)
            voter = first_lane(votes != 0)
            while voter >= 0:
                winner = voter if lanes() > 1 else _lowest_bit(votes)
                if lane() == voter:
                    votes &= votes - u64(1)
                delta, move = propose(self.moves, state, site + winner, 0)
                sync()
                apply(self.moves, state, move)
                sync()
                energy += delta
                accepted += 1
                voter = first_lane(votes != 0)
            step, site = step + width, _ahead(self, site, width)
        return step, site, energy, accepted


@rule
def metropolis(job: Rounds, state: Array, chain: int, worker: int) -> None:
    key = draw(job.seed, job.first_chain + chain)
    step, site = job.first_step, job.first_step % job.sites
    energy, best, accepted = job.energies[chain], job.best_energies[chain], i64(0)
    column = min(chain, job.coldness.shape[1] - 1)
    for level in range(job.coldness.shape[0]):
        coldness, stop = job.coldness[level, column], min(step + job.round_steps, job.last_step)
        now = step, site, energy, accepted
        step, site, energy, accepted = advance(job, state, key, coldness, stop, now)
        if job.target < best and energy < best:
            best = energy
            for k in range(lane(), job.best_states.shape[1], lanes()):
                job.best_states[chain, u64(k)] = state[u64(k)]
            job.best_steps[chain] = step
    sync()
    job.energies[chain], job.best_energies[chain], job.accepted[chain] = energy, best, accepted


@method
def advance(job: Rounds, state: Array, key: int, coldness: float, stop: int, now: Chain) -> Chain:
    return job.advance(state, key, coldness, stop, now)


@rule
def _singly(
    job: Rounds, state: Array, key: int, coldness: float, stop: int, now: Chain, in_order: bool
) -> Chain:
    """Each lane tries one of the next proposals, and the first that is accepted is applied."""
    step, site, energy, accepted = now
    while step < stop:
        bits = draw(key, step + lane())
        delta, move = _proposal(job, state, _ahead(job, site, lane()), bits, in_order)
        winner = first_lane(accepts(delta * coldness, bits) and step + lane() < stop)
        tried = min(lanes(), stop - step) if lanes() > 1 else 1
        if winner >= 0:
            tried = winner + 1
            if lanes() > 1:
                bits = draw(key, step + winner)
                delta, move = _proposal(job, state, _ahead(job, site, winner), bits, in_order)
                sync()
            apply(job.moves, state, move)
            sync()
            energy += delta
            accepted += 1
        step, site = step + tried, _ahead(job, site, tried)
    return step, site, energy, accepted


@rule
def _ahead(job: Rounds, site: int, count: int) -> int:
    site += count
    while count and site >= job.sites:
        site -= job.sites
    return site


@rule
def _proposal(job: Rounds, state: Array, site: int, bits: int, in_order: bool) -> tuple[float, Any]:
    """The low 40 bits are a fraction: its first digit is the site, and its next the variant."""
    mask = u64(2**40 - 1)
    fraction = bits & mask
    if not in_order:
        fraction *= u64(job.sites)
        site = i64(fraction >> u64(40))
    return propose(job.moves, state, site, i64(((fraction & mask) * u64(job.variants)) >> u64(40)))


def _lowest_bit(bits: int) -> int:
    position = 0
    while not bits >> u64(position) & u64(1):
        position += 1
    return position


@overload(_lowest_bit, strict=False, jit_options={"forceinline": True})
def _lowest_bit_in_one_instruction(bits: Any) -> Any:
    count_zeros: Any = trailing_zeros
    return lambda bits: i64(count_zeros(bits))
