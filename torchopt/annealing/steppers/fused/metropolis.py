"""The Metropolis loop, for every problem and both devices.

Several proposals are tried at once: by the lanes of a warp, or by a CPU's vector units. Draws are
keyed by step, and a refusal leaves the state alone, so this is the serial chain, step for step.

Within a round, float64 is used only if the model's differences have that type.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from torchopt.annealing.steppers.fused.model import apply, propose
from torchopt.kernels.draws import accepts, accepts_without_branches, draw, skipped
from torchopt.kernels.jit import device_function, method
from torchopt.kernels.lanes import (
    Array,
    counter,
    f32,
    f64,
    first_lane,
    from_lane,
    i64,
    lane,
    lanes,
    sync,
    u64,
)

MOST_ROUND_STEPS = 2**30  # a round counts in 32 bits, which saves a GPU's registers
LARGEST_FLOAT32 = 3e38
NOTHING: Any = np.int8(0)  # a sum that starts from it takes the type of its terms

Beta = tuple[float, float]  # 1 / temperature, in float64 and in float32
Outcome = tuple[float, int, int]  # of a round: the change of energy; moves accepted, and uphill


class Rounds(NamedTuple):
    """Holds the arguments of one launch of the Metropolis kernel, with sites picked at random."""

    moves: Any
    sites: int
    variants: int
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    round_steps: int
    betas: Array  # [rounds, 1] or [rounds, chains]
    target: float
    energies: Array
    accepted: Array
    uphill: Array
    best_states: Array
    best_energies: Array
    best_steps: Array

    def advance(self, state: Array, key: int, site: int, steps: int, beta: Beta) -> Outcome:
        return _singly(self, state, key, site, steps, beta, False)


class RoundsInOrder(Rounds):
    """Sweeps the sites in turn. As a separate type, it compiles without the choice of a site."""

    def advance(self, state: Array, key: int, site: int, steps: int, beta: Beta) -> Outcome:
        return _singly(self, state, key, site, steps, beta, True)


class RoundsInRuns(Rounds):
    """Sweeps sites that have one move each, in runs whose moves do not affect each other.

    `moves.run_ends[site]` is the first site past the run.
    """

    def advance(self, state: Array, key: int, site: int, steps: int, beta: Beta) -> Outcome:
        """Test the moves of several independent sites at once, and apply the accepted ones."""
        step, accepted, uphill = counter(0), counter(0), counter(0)
        change, error = NOTHING, NOTHING
        widest = lanes() if lanes() > 1 else 64
        while step < steps:
            width = counter(min(min(widest, steps - step), self.moves.run_ends[u64(site)] - site))
            votes = u64(0)  # this lane's
            for k in range(lane(), width, lanes()):
                rise = _rise(propose(self.moves, state, site + k, 0)[0], beta)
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
                change, error = _added(change, error, delta)
                accepted, uphill = counter(accepted + 1), counter(uphill + counter(delta > 0))
                voter = first_lane(votes != 0)
            step, site = counter(step + width), _ahead(self, site, width)
        return f64(change) + f64(error), accepted, uphill


@device_function
def metropolis(job: Rounds, state: Array, chain: int, worker: int) -> None:
    """Run one chain through a launch. Its totals stay in memory, to spare a GPU's registers."""
    for level in range(job.betas.shape[0]):
        step = job.first_step + level * job.round_steps
        steps = counter(min(job.round_steps, job.last_step - step))
        key = skipped(draw(job.seed, job.first_chain + chain), step)
        beta = job.betas[level, min(chain, job.betas.shape[1] - 1)]
        betas = beta, f32(min(beta, LARGEST_FLOAT32))
        change, accepted, uphill = advance(
            job, state, key, counter(u64(step) % u64(job.sites)), steps, betas
        )
        energy, best = job.energies[chain] + change, job.best_energies[chain]
        is_best = job.target < best and energy < best
        sync()
        if lane() == 0:
            job.energies[chain] = energy
            job.accepted[chain] += accepted
            job.uphill[chain] += uphill
            if is_best:
                job.best_energies[chain], job.best_steps[chain] = energy, step + steps
        if is_best:
            for k in range(lane(), job.best_states.shape[1], lanes()):
                job.best_states[chain, u64(k)] = state[u64(k)]
        sync()


@method
def advance(job: Rounds, state: Array, key: int, site: int, steps: int, beta: Beta) -> Outcome:
    return job.advance(state, key, site, steps, beta)


@device_function
def _singly(
    job: Rounds, state: Array, key: int, site: int, steps: int, beta: Beta, in_order: bool
) -> Outcome:
    """Make one round's steps. Lanes try the next moves ahead, and the first accepted is applied."""
    step, accepted, uphill = counter(0), counter(0), counter(0)
    change, error = NOTHING, NOTHING
    while step < steps:
        bits = draw(key, step + lane())
        delta, move = _proposal(job, state, _ahead(job, site, lane()), bits, in_order)
        winner = first_lane(_accepts(delta, beta, bits) and counter(step + lane()) < steps)
        tried = lanes()
        if winner >= 0:
            tried = winner + 1
            if lanes() > 1:
                if isinstance(move, u64):  # a move in one word is passed round, not made again
                    delta, move = from_lane(delta, winner), from_lane(move, winner)
                else:
                    bits = draw(key, step + winner)
                    delta, move = _proposal(job, state, _ahead(job, site, winner), bits, in_order)
                sync()
            apply(job.moves, state, move)
            sync()
            change, error = _added(change, error, delta)
            accepted, uphill = counter(accepted + 1), counter(uphill + counter(delta > 0))
        step, site = counter(step + tried), _ahead(job, site, tried)
    return f64(change) + f64(error), accepted, uphill


@device_function
def _accepts(delta: float, beta: Beta, bits: int) -> bool:
    if isinstance(delta, f64) and lanes() == 1:  # the same decision; a core would wait for the cast
        return accepts(delta * beta[0], bits)
    return accepts(_rise(delta, beta), bits)


@device_function
def _rise(delta: float, beta: Beta) -> float:
    """Return `delta / temperature`. Only a float64 `delta` can be out of float32's range."""
    return f32(delta * beta[0]) if isinstance(delta, f64) else f32(delta) * beta[1]


@device_function
def _added(total: float, error: float, term: float) -> tuple[float, float]:
    """Add `term` by Knuth's two-sum, in which `error` gathers what rounding drops."""
    new = total + term
    if not isinstance(term, f32):
        return new, error
    taken = new - total
    return new, error + ((total - (new - taken)) + (term - taken))


@device_function
def _ahead(job: Rounds, site: int, count: int) -> int:
    later = counter(site + count)
    while count and later >= counter(job.sites):
        later = counter(later - job.sites)
    return later


@device_function
def _proposal(job: Rounds, state: Array, site: int, bits: int, in_order: bool) -> tuple[float, Any]:
    """Propose the move that the low 40 of the random `bits` pick: a site, and then a variant."""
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
