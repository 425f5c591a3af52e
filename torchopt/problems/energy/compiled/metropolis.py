"""The Metropolis loop of one chain, for any moves, penalties and compiled program.

Steps come in blocks that draw one option of the moves. The lanes screen the next steps of a block
at once, and the first move that passes is written and decided by all of them together. Draws are
keyed by step, and a refusal leaves the state alone, so this is the serial chain, step for step.
"""

import math
from typing import Any, NamedTuple

from torchopt.compiler.changes import LISTED, NONE, TWO, Move, no_move
from torchopt.compiler.workspace import (
    DONE,
    RECOMPUTE,
    Work,
    commit,
    copy_range,
    keep_or_undo,
    recompute,
    screen,
    update,
    with_program_erased,
    write_move,
)
from torchopt.kernels.draws import UNIFORMS, accepts, below, draw
from torchopt.kernels.jit import device_function, kept, kept_method
from torchopt.kernels.lanes import (
    Array,
    bits_of,
    f32,
    f64,
    first_lane,
    from_lane,
    i32,
    i64,
    lane,
    lane_sum,
    lanes,
    sync,
    times,
    u64,
)

BLOCK_STEPS = 32
CANCELLATION = 1e8  # an energy that shrinks by this factor has lost its digits, and is refreshed
COPY_SPACING = 16  # a best state is copied at most once in sites / 16 steps, or descents crawl

# A chain's whole numbers, and its floats.
STEP, NEEDS, NEXT_COPY, BEST_STEP, QUESTION, ACCEPTED, INVALID, UPHILL = range(8)
ENERGY, BEST_ENERGY, BEST_VIOLATION, PEAK = range(4)  # PEAK: the largest energy since a refresh
# What a chain needs before its next step.
NOTHING, REFRESH, NEW_FACTORS, VERDICT = range(4)
SCREEN_COST, UPDATE_COST = range(2)

Standing = tuple[float, float, bool]  # the penalised energy, the violation, and whether in doubt
Best = tuple[Array, Array, Array, int, float]  # a best state, the chain's numbers, sites, target


class Settings(NamedTuple):
    """The numbers of a launch.

    Attributes:
        lookahead: How many steps the lanes may screen at once.
        review_steps: The steps between adaptations of the moves and the weights.
        refresh_reviews: The reviews between refreshes, since sums of floats drift; 0 for none.
        factor_reviews: Likewise, between adaptations of the factors.
        is_exact: Whether constraints are walls, once a state is feasible.
        is_ending: As in `Plan`.
    """

    sites: int
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    round_steps: int
    lookahead: int
    review_steps: int
    refresh_reviews: int
    factor_reviews: int
    target: float
    is_exact: bool
    is_ending: bool


class Job(NamedTuple):
    """The arguments of the kernel, whose rows hold each chain's `new` and then its `old` cells.

    Attributes:
        outputs: Only its length counts, which the compiler knows.
        work: The other arrays of `Work`, in order, with a row for each chain.
        betas: 1 / temperature, as `[rounds, 1]` or `[rounds, chains]`.
        limits: For each output, the violations above which it is in doubt, and broken.
        costs: For each kind of move, the efforts of screening and of updating.
        verdicts: Hashes of states on a boundary, whose last bit says if they are feasible.
        listed_sites: The sites of a listed move.
        listed_values: Its values; also the state of a chain that waits for a verdict.
    """

    program: Any
    moves: Any
    penalties: Any
    settings: Settings
    outputs: tuple[int, ...]
    work: tuple[Array, ...]
    betas: Array
    limits: Array
    costs: Array
    verdicts: Array
    listed_sites: Array
    listed_values: Array
    counters: Array
    energies: Array
    best_states: Array

    MOST_REGISTERS = 128  # type: ignore[misc]
    IS_CHECKED_BY_CALLER = True  # type: ignore[misc]


class NoPenalties(NamedTuple):
    """Stands for the penalties of a problem without constraints."""

    unused: int = 0

    SAVED = ()  # type: ignore[misc]
    FIRST_FACTOR, WEIGHS_ENTRIES = 1, False  # type: ignore[misc]

    def adapt_weights(
        self, chain: int, totals: Array, weights: Array, review: int, beta: float, is_found: bool
    ) -> bool:
        return False

    def raise_weights(self, weights: Array) -> bool:
        return False

    def adapt_factors(self, chain: int, excess: Array, factors: Array) -> bool:
        return False


@device_function
def metropolis(job: Job, row: Array, chain: int, worker: int) -> None:
    """Advance a chain to the last step, or until it needs a verdict on a state."""
    table, log, marks, lost, bounds, totals, trial, weights, factors, excess = job.work
    cells = len(row) // 2
    work = Work(
        row[:cells],
        row[cells:],
        table[chain],
        log[chain],
        marks[chain],
        lost[chain],
        bounds[chain],
        totals[chain],
        trial[chain],
        weights[chain],
        factors[chain],
        excess[chain],
    )
    move, span = no_move(), (i64(0), i64(0), i64(0))
    examples = (work, move), (work, span, 0.0), (work, move, span), (work, 0.0, chain < 0)
    _advance(with_program_erased(job, examples), work, chain)


@kept
def _advance(job: Job, work: Work, chain: int) -> None:
    settings, counters = job.settings, job.counters[chain]
    best = job.best_states[chain], job.energies[chain], counters, settings.sites, settings.target
    step, needs = counters[STEP], counters[NEEDS]
    while needs != VERDICT and (needs != NOTHING or step < settings.last_step):
        if needs != NOTHING:
            needs = _refresh(job, work, chain, needs)
            continue
        level = (step - settings.first_step) // settings.round_steps
        beta = job.betas[level, min(chain, job.betas.shape[1] - 1)]
        round_end = min(
            settings.first_step + (level + 1) * settings.round_steps, settings.last_step
        )
        review = step // settings.review_steps + 1
        stop = min(round_end, review * settings.review_steps)
        step, needs = _anneal(job, work, best, chain, step, stop, beta)
        if step == round_end and needs == NOTHING:
            _, violation, is_in_doubt = _standing(
                len(job.outputs), work.totals, work.weights, job.limits
            )
            # A state in doubt that would be the best has had its verdict, if a move led to it.
            if not is_in_doubt or counters[ACCEPTED] > 0:
                _keep_if_best(best, work.new, work.totals[0], violation, step)
        if step == review * settings.review_steps:
            needs = max(needs, _review(job, work, chain, review, beta))
    energy, violation, _ = _standing(len(job.outputs), work.totals, work.weights, job.limits)
    sync()
    job.energies[chain, ENERGY] = math.inf if settings.is_exact and violation > 0.0 else energy
    counters[STEP], counters[NEEDS] = step, needs


@device_function
def _anneal(
    job: Job, work: Work, best: Best, chain: int, step: int, stop: int, beta: float
) -> tuple[int, int]:
    """Make the steps up to `stop`, unless the chain needs something. Return its step and need."""
    key, needs = draw(job.settings.seed, job.settings.first_chain + chain), NOTHING
    site = step % job.settings.sites
    now = _standing(len(job.outputs), work.totals, work.weights, job.limits)
    while step < stop and needs == NOTHING:
        first, block = step, step // BLOCK_STEPS
        end = min(stop, (block + 1) * BLOCK_STEPS)
        option = choose_option(job.moves, chain, draw(key, -1 - block))
        accepted, gain, effort = 0, 0.0, 0
        while step < end and needs == NOTHING:
            position = key, step, end, site, beta if now[0] < math.inf else -1.0
            step, site, move, spent = _next_move(job, work, chain, option, position)
            effort += spent
            if move[0] == NONE:
                break
            before = now[0]
            is_accepted, now, needs = _try(job, work, chain, move, now, draw(key, step - 1), beta)
            if needs == VERDICT:  # the step is made again once the verdict is in
                step, effort = step - 1, effort - job.costs[SCREEN_COST, move[0]]
                break
            effort += _effort(job.costs[UPDATE_COST], move)
            if is_accepted:
                accepted, gain = accepted + 1, gain + abs(now[0] - before)
                if lane() == 0:
                    chance = note_accepted(job.moves, chain, option, move, work.new)
                    counts = (
                        chance >= 1.0 or below(draw(draw(key, step), 3), 2**24) < chance * 2.0**24
                    )
                    _count_accepted(job.counters[chain], (now[0] - before) * counts, before, beta)
                sync()
                if needs == NOTHING and step >= job.counters[chain, NEXT_COPY]:
                    _keep_if_best(best, work.new, work.totals[0], now[1], step)
        sync()  # the lanes have read the step sizes that a tally may change
        if lane() == 0:
            tally(job.moves, chain, option, step - first, accepted, gain, f64(effort))
        sync()
    return step, needs


@device_function
def _next_move(
    job: Job, work: Work, chain: int, option: int, position: tuple[Any, ...]
) -> tuple[int, int, Move, int]:
    """Find the block's next move that may be accepted, and start `trial` with its known changes.

    Return the next step and site, the move or none, and the effort. A negative beta passes all.
    """
    key, step, end, site, beta = position
    sites, listed, values = job.settings.sites, job.listed_sites[chain], job.listed_values[chain]
    first, screened, kind, invalid, found = step, 0, 0, 0, no_move()
    while step < end:
        width = min(end - step, job.settings.lookahead) if lanes() > 1 else 1
        bits, move = draw(key, step + lane()), no_move()
        if lane() < width:
            own = _wrapped(site + lane(), sites) if lanes() > 1 else site
            move = draw_move(job.moves, chain, option, work.new, listed, values, own, bits)
        bound, changes = screen(job.program, work, move)
        may_pass = (bound * beta < surely_refused(bits)) | (beta < 0.0)
        winner = first_lane(may_pass & (move[0] != NONE))
        tried = winner + 1 if winner >= 0 else width
        if lane() < tried:
            screened, kind = screened + (move[0] != NONE), max(kind, move[0])
            invalid += (lane() != winner) & (not bound < math.inf)
        step, site = step + tried, site + tried
        site = _wrapped(site, sites) if lanes() > 1 else site * (site < sites)
        if winner >= 0:
            for k in range(len(job.outputs)):
                work.trial[k] = work.totals[k] + from_lane(changes[k], winner)
            found = _move_of_lane(move, winner)
            break
    if first_lane(invalid > 0) >= 0:
        _count_invalid(job.counters[chain], lane_sum(invalid))
    effort = screened * (job.costs[SCREEN_COST, u64(kind)] - 1)
    return (
        step,
        site,
        found,
        step - first + (lane_sum(effort) if first_lane(effort > 0) >= 0 else 0),
    )


@device_function
def _try(
    job: Job, work: Work, chain: int, move: Move, now: Standing, bits: int, beta: float
) -> tuple[bool, Standing, int]:
    """Write a move, decide it, and keep or undo it. Return that, the new standing, and a need."""
    settings, outputs, is_forbidden = job.settings, len(job.outputs), not now[0] < math.inf
    span = write_move(work.new, work.old, move, job.listed_sites[chain], job.listed_values[chain])
    allowance = math.inf if is_forbidden else surely_refused(bits) / beta + 1e-13 * abs(now[0])
    status, touched = RECOMPUTE, (0, 0, 0)
    if not is_forbidden:  # or else the totals are not numbers that changes can be added to
        status, touched = update(job.program, work, span, allowance)
    if status == RECOMPUTE:
        status, everything = recompute(job.program, work, allowance, False)
        touched = touched[0], everything[1], everything[2]
    then, needs = _standing(outputs, work.trial, work.weights, job.limits), NOTHING
    if not then[0] < math.inf:
        _count_invalid(job.counters[chain], 1)
    is_walled = settings.is_exact and then[1] > 0.0 and now[1] == 0.0
    # A chain in a forbidden state wanders out of it.
    is_accepted = is_forbidden or (
        status == DONE and accepts((then[0] - now[0]) * beta, bits) and not is_walled
    )
    if (
        is_accepted
        and then[2]
        and (settings.is_exact or work.trial[0] < job.energies[chain, BEST_ENERGY])
    ):
        question = job.counters[chain], job.listed_values[chain]
        is_accepted, needs = _verdict(job.verdicts, work.new[: settings.sites], question)
    if not is_accepted:
        keep_or_undo(work.new, work.old, work.log, work.marks, span, touched)
        return False, now, needs
    commit(job.program, work, move, span)
    keep_or_undo(work.old, work.new, work.log, work.marks, span, touched)
    peak = max(job.energies[chain, PEAK], abs(work.totals[0]))
    if is_forbidden or not peak <= CANCELLATION * (abs(work.trial[0]) + 1.0 / max(beta, 1.0)):
        needs = REFRESH
    sync()
    job.energies[chain, PEAK] = peak
    for k in range(outputs):
        work.totals[k] = work.trial[k]
    return True, then, needs


@device_function
def _refresh(job: Job, work: Work, chain: int, needs: int) -> int:
    """Compute everything from the state, adapt the factors if that is due, and return a need."""
    sync()
    recompute(job.program, work, math.inf, True)
    sync()
    copy_range(work.old, work.new, 0, len(work.new))
    copy_range(work.totals, work.trial, 0, len(job.outputs))
    has_changed = 0
    if lane() == 0:
        job.energies[chain, PEAK] = 0.0
        reset_moves(job.moves, chain, work.new)
        if needs == NEW_FACTORS:
            has_changed = i64(adapt_factors(job.penalties, chain, work.excess, work.factors))
    sync()
    return REFRESH if from_lane(has_changed, 0) else NOTHING


@device_function
def _review(job: Job, work: Work, chain: int, review: int, beta: float) -> int:
    """Adapt the moves and the weights, and return what the chain then needs."""
    settings, is_stuck = job.settings, 0
    sync()
    if lane() == 0:
        adapt_moves(job.moves, chain, settings.review_steps, beta)
        for k in range(len(job.outputs)):
            work.trial[k] = 0.0 if work.totals[k] <= job.limits[k, 1] else work.totals[k]
        is_found = job.energies[chain, BEST_ENERGY] < math.inf
        if settings.is_ending and not is_found:
            is_stuck = i64(raise_weights(job.penalties, work.weights))
        elif adapt_weights(job.penalties, chain, work.trial, work.weights, review, beta, is_found):
            is_stuck = 1
    sync()
    if from_lane(is_stuck, 0) and not settings.is_exact:
        copy_range(work.new, job.best_states[chain], 0, settings.sites)
        return REFRESH
    if settings.factor_reviews > 0 and review % settings.factor_reviews == 0:
        return NEW_FACTORS
    return i64(settings.refresh_reviews > 0 and review % settings.refresh_reviews == 0)


@device_function
def _standing(outputs: int, totals: Array, weights: Array, limits: Array) -> Standing:
    """Weigh the outputs. An energy that is not finite is +inf, which forbids the state."""
    energy, violation, is_in_doubt = times(weights[0], totals[0]), 0.0, False
    for k in range(1, outputs):
        energy += times(weights[k], totals[k])
        violation += 0.0 if totals[k] <= limits[k, 1] else totals[k]
        is_in_doubt |= totals[k] > limits[k, 0]
    return (
        energy if abs(energy) < math.inf else math.inf,
        violation,
        is_in_doubt & (violation == 0.0),
    )


@kept
def _keep_if_best(best: Best, state: Array, energy: float, violation: float, step: int) -> None:
    """Record the state if it is the best feasible one, or the closest while none is feasible."""
    best_state, energies, counters, sites, target = best
    if violation > 0.0:
        is_best = violation < energies[BEST_VIOLATION] and energies[BEST_ENERGY] == math.inf
    else:
        is_best = energy < energies[BEST_ENERGY] and target < energies[BEST_ENERGY]
    if is_best and abs(energy) + violation < math.inf:
        sync()
        copy_range(best_state, state, 0, sites)
        energies[BEST_ENERGY] = math.inf if violation > 0.0 else energy
        energies[BEST_VIOLATION], counters[BEST_STEP] = violation, step
        counters[NEXT_COPY] = step + sites // COPY_SPACING
        sync()


@kept
def _verdict(verdicts: Array, state: Array, question: tuple[Array, Array]) -> tuple[bool, int]:
    """Look up whether a state on a boundary is feasible, or else leave it as a question."""
    (counters, asked), code = question, i64(0)
    for site in range(lane(), len(state), lanes()):
        whole = i64(state[site])
        fraction = i64((f64(state[site]) - whole) * 2.0**62)
        code += i64(draw(draw(whole, site), fraction) >> u64(1))
    code = lane_sum(code) | 1
    known = verdicts[(code >> 1) & (len(verdicts) - 1)]
    if known | 1 == code:
        return known == code, NOTHING
    copy_range(asked, state, 0, len(state))
    counters[QUESTION] = code
    return False, VERDICT


@device_function
def _count_invalid(counters: Array, count: int) -> None:
    if lane() == 0:
        counters[INVALID] += count


@device_function
def _count_accepted(counters: Array, rise: float, energy: float, beta: float) -> None:
    if lane() == 0:
        counters[ACCEPTED] += 1
        counters[UPHILL] += (rise * beta > 1e-3) | (rise > 1e-6 * abs(energy))


@device_function
def surely_refused(bits: int) -> float:
    """Return a rise, in units of the temperature, just above the threshold that `bits` draw.

    The bits of a float are at most 0.09 below its logarithm to base 2, on any device.
    """
    uniform = (f32(i32(bits >> u64(40))) + f32(0.5)) * f32(1 / UNIFORMS)
    return times(f64(0x3F810000 - bits_of(uniform)), math.log(2.0) * 2.0**-23)


@device_function
def _effort(costs: Array, move: Move) -> int:
    """Return the effort of writing and deciding a move, which grows with its length to a limit."""
    length = move[1] if move[0] == LISTED else move[2] - move[1] + 1
    return min(costs[move[0]], costs[TWO] * max(length, 2) // 2) if move[0] > TWO else costs[TWO]


@device_function
def _wrapped(site: int, sites: int) -> int:
    while site >= sites:
        site -= sites
    return site


@device_function
def _move_of_lane(move: Move, source: int) -> Move:
    kind, a, b = from_lane(move[0], source), from_lane(move[1], source), from_lane(move[2], source)
    return kind, a, b, from_lane(move[3], source), from_lane(move[4], source)


# What the loop asks of the moves and the penalties. All but the first two run in one lane.


@kept_method
def choose_option(moves: Any, chain: int, bits: int) -> int:
    """Choose the kind of move for a block of steps."""
    return moves.choose_option(chain, bits)


@kept_method
def draw_move(
    moves: Any,
    chain: int,
    option: int,
    state: Array,
    sites: Array,
    values: Array,
    site: int,
    bits: int,
) -> Move:
    """Draw a move, at `site` if the option sweeps, without using the high 24 `bits`."""
    return moves.draw_move(chain, option, state, sites, values, site, bits)


@kept_method
def note_accepted(moves: Any, chain: int, option: int, move: Move, state: Array) -> float:
    """Learn that a move has been made, and return the chance that it may count as uphill."""
    return moves.note_accepted(chain, option, move, state)


@kept_method
def reset_moves(moves: Any, chain: int, state: Array) -> None:
    """Learn that the state may have been replaced."""
    moves.reset_moves(chain, state)


@kept_method
def tally(
    moves: Any, chain: int, option: int, steps: int, accepted: int, gain: float, effort: float
) -> None:
    """Learn how some steps went: `gain` is the sum of the sizes of the accepted changes."""
    moves.tally(chain, option, steps, accepted, gain, effort)


@kept_method
def adapt_moves(moves: Any, chain: int, steps: int, beta: float) -> None:
    """Adapt the moves after so many steps."""
    moves.adapt_moves(chain, steps, beta)


@kept_method
def adapt_weights(
    penalties: Any,
    chain: int,
    totals: Array,
    weights: Array,
    review: int,
    beta: float,
    is_found: bool,
) -> bool:
    """Adapt the weights, and return whether to go back to the best state."""
    return penalties.adapt_weights(chain, totals, weights, review, beta, is_found)


@kept_method
def raise_weights(penalties: Any, weights: Array) -> bool:
    """Put the weights at their ceiling, and return whether to go back to the best state."""
    return penalties.raise_weights(weights)


@kept_method
def adapt_factors(penalties: Any, chain: int, excess: Array, factors: Array) -> bool:
    """Adapt the entries' factors, and return whether any has changed."""
    return penalties.adapt_factors(chain, excess, factors)
