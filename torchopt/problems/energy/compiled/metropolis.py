"""The Metropolis loop of one chain, which tries each move in place and takes it back if refused."""

import math
from typing import Any, NamedTuple

from torchopt.compiler.programs import attempt, conclude, refresh, skip_refused
from torchopt.kernels.draws import accepts, below, draw, surely_refused
from torchopt.kernels.lanes import Array, i64, times, u64
from torchopt.kernels.rules import rule
from torchopt.problems.energy.compiled.reviews import (
    EFFORT,
    GAIN,
    SHARE,
    review_moves,
    review_penalties,
)

REVIEWS_A_REFRESH = 256  # sums of floats drift, so they are computed afresh this often
CANCELLATION = 1e8  # as they are after an energy has shrunk by this factor, and lost its digits
STEP_EFFORT = 8  # of a step, in cells, apart from those that it changes
ACCEPTED, INVALID = range(2)


class Job(NamedTuple):
    """Each array but `beta`, `scales` and those in `program` has a row for each chain."""

    program: Any
    outputs: tuple[int, ...]  # only its length counts, which the compiler knows
    moves: tuple[int, ...]  # likewise, for the kinds of move
    sites: int
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    round_steps: int
    review_steps: int
    beta: Array  # 1 / temperature: [rounds, 1] or [rounds, chains]
    target: float
    exact: bool  # then constraints are walls, and the moves' shares are fixed
    drifts: bool
    needs_rises: bool  # then every move is evaluated in full
    scales: Array  # see `penalty_scales`
    old: Array
    marks: Array
    log: Array
    table: Array
    trial: Array
    bounds: Array
    is_stale: Array  # its state has been replaced
    totals: Array  # the energy without penalties, and then the violations
    weights: Array  # of each of those
    paces: Array  # at which each rises while a first feasible state is sought
    kinds: Array  # [chains, kinds of move, 4]
    rises: Array  # the latest changes of energy, or inf towards a violation; 2**k of them
    counts: Array
    energies: Array
    best_states: Array
    best_energies: Array
    best_violations: Array  # which decide, until a state is feasible
    best_steps: Array


@rule
def metropolis(job: Job, new: Array, chain: int, worker: int) -> None:
    trial, totals, rises = job.trial[chain], job.totals[chain], job.rises[chain]
    old, marks, log = job.old[chain], job.marks[chain], job.log[chain]
    work = new, old, marks, log, job.table[chain], trial, job.bounds[chain], totals
    weights, kinds = job.weights[chain], job.kinds[chain]
    key = draw(job.seed, job.first_chain + chain)
    step, site, is_stale = job.first_step, job.first_step % job.sites, job.is_stale[chain] != 0
    accepted, invalid, reviewed, energy, violation = 0, 0, -1, 0.0, 0.0
    for level in range(job.beta.shape[0]):
        beta = job.beta[level, min(chain, job.beta.shape[1] - 1)]
        stop, next_copy = min(step + job.round_steps, job.last_step), step
        while True:
            review, phase = step // job.review_steps, step % job.review_steps
            is_due = (phase == 0) & (reviewed < step < stop)
            if is_stale | (is_due & job.drifts & (review % REVIEWS_A_REFRESH == 0)):
                refresh(job.program, work)
                for k in range(len(job.outputs)):
                    totals[k] = trial[k]
                is_stale = False
            if is_due:
                reviewed, is_stale = step, _review(job, new, chain, review, beta)
                continue
            energy, violation = _penalised(len(job.outputs), totals, totals, weights)
            if step == stop:
                break
            pause = min(stop, step - phase + job.review_steps)
            while step < pause:
                first, now = step, (key, step, pause - 1, site, beta)
                step = skip_refused(job.program, work, weights, rises, now)
                site += step - first
                while site >= job.sites:
                    site -= job.sites
                bits, kind = draw(key, step), 0
                if len(job.moves) > 1:
                    kind = _kind(len(job.moves), kinds, draw(bits, 1))
                if len(job.outputs) > 1:
                    ceiling = (energy + surely_refused(bits) / beta) / weights[0]
                    trial[0] = math.inf if job.needs_rises else ceiling
                count = attempt(job.program, work, kind, site, bits)
                step, site = step + 1, site + 1 if site + 1 < job.sites else 0
                if len(job.moves) > 1:
                    kinds[kind, EFFORT] += STEP_EFFORT + (count if count >= 0 else job.sites)
                if count == 0:
                    continue
                proposed, excess = _penalised(len(job.outputs), trial, totals, weights)
                rises[u64(step & (len(rises) - 1))] = (
                    math.inf if excess > violation else trial[0] - totals[0]
                )
                invalid += not proposed < math.inf
                # A chain that began in a forbidden state wanders out of it.
                is_accepted = not energy < math.inf or (
                    accepts((proposed - energy) * beta, bits)
                    and not (job.exact and excess > 0.0 and violation == 0.0)
                )
                conclude(job.program, work, count, is_accepted)
                if is_accepted:
                    is_stale = not abs(totals[0]) <= CANCELLATION * (abs(trial[0]) + 1.0)
                    for k in range(len(job.outputs)):
                        totals[k] = trial[k]
                    kinds[kind, GAIN] += proposed != energy
                    energy, violation, accepted = proposed, excess, accepted + 1
                    if is_stale:
                        break
                    # Copies are spaced, or a long descent would cost the square of its size.
                    if step >= next_copy and _keep_if_best(job, new, chain, violation, step):
                        next_copy = step + job.sites // 16
        _keep_if_best(job, new, chain, violation, step)
    is_barred = not energy < math.inf or (job.exact and violation > 0.0)
    job.energies[chain] = math.inf if is_barred else energy
    job.counts[chain, ACCEPTED], job.counts[chain, INVALID] = accepted, invalid


@rule
def _penalised(outputs: int, values: Array, earlier: Array, weights: Array) -> tuple[float, float]:
    """The energy with its penalties, and the sum of the violations."""
    energy, violation = times(weights[0], values[0]) if outputs > 1 else values[0], 0.0
    for k in range(1, outputs):
        if abs(values[k]) < 1e-9 * earlier[k] < math.inf:  # what rounding left of a sum of floats
            values[k] = 0.0
        energy += times(weights[k], values[k])
        violation += values[k]
    return energy, violation


@rule
def _keep_if_best(job: Job, new: Array, chain: int, violation: float, step: int) -> bool:
    energy, best = job.totals[chain, 0], job.best_energies[chain]
    if violation > 0.0:
        is_best = violation < job.best_violations[chain] and energy < math.inf == best
    else:
        is_best = energy < best and job.target < best
    if is_best:
        for site in range(job.sites):
            job.best_states[chain, site] = new[site]
        job.best_energies[chain] = math.inf if violation > 0.0 else energy
        job.best_violations[chain], job.best_steps[chain] = violation, step
    return is_best


@rule
def _review(job: Job, new: Array, chain: int, review: int, beta: float) -> bool:
    """Adapt the moves' shares and the penalties. Return whether the state was replaced."""
    if len(job.moves) > 1 and not job.exact:
        review_moves(job.kinds[chain])
    if len(job.outputs) == 1:
        return False
    penalties = job.totals[chain], job.weights[chain], job.paces[chain], job.scales
    is_stuck = review_penalties(penalties, review, beta, job.best_energies[chain] < math.inf)
    goes_back = is_stuck and not job.exact
    for site in range(job.sites if goes_back else 0):
        new[site] = job.best_states[chain, site]
    return goes_back


@rule
def _kind(count: int, kinds: Array, bits: int) -> int:
    kind, left = 0, below(bits, 2**24) * 2.0**-24
    for k in range(count - 1):
        left -= kinds[k, SHARE]
        kind += i64(left >= 0.0)
    return kind
