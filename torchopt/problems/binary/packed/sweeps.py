"""Metropolis sweeps of a group of chains, on a graph whose edges all weigh the same, up to sign.

With u of its d edges unsatisfied, a spin costs d - 2u to flip. So a random number gives the least
u at which it flips, and that serves the whole group. Each chain counts its own u in binary, with a
word for each digit.

A row holds `WORDS` words for each vertex. It comes and goes with each 64 x 64 block of bits
transposed, so that a word is 64 vertices of one chain.
"""

from typing import Any, NamedTuple

from torchopt.kernels.draws import draw
from torchopt.kernels.lanes import Array, i32, i64, lane, lanes, sync, u32, u64
from torchopt.kernels.rules import rule
from torchopt.problems.binary.packed.words import WORDS, broadcast, load, store, width
from torchopt.problems.binary.spins import QUANTILE_BITS, quick_draw

GROUP = 64 * WORDS  # chains
FEW_DIGITS, DIGITS = 3, 7  # of a counter: enough for degrees of 16, and of 256
TOTALS = 8  # blocks of 64 spare vertices that end a row, in which the energies are added up
SKIP_MASKS = 256


class Sweeps(NamedTuple):
    starts: Array  # of each vertex's edges
    columns: Array  # the first word of the other end
    signs: Array  # -1 if the edge is unsatisfied when its ends agree, or else 0
    run_ends: Array  # as in `Flips`
    quantiles: Array  # in 4096ths
    counters: Array  # see `counter_starts`
    skips: Array  # random words whose rare clear bits make a chain skip a flip
    total_digits: int
    seed: int
    first_group: int
    origin: int  # the step at which the first round began
    first_step: int
    last_step: int
    round_steps: int
    temperatures: Array  # of each round, in 4096ths of an edge's weight
    flips: Array  # [groups, lanes]: those of each group's first chain, in the last sweep

    SCRATCH = ("flips",)  # type: ignore[misc]


def counter_starts(degree: int) -> list[list[int]]:
    """Row k is what a counter starts from, to overflow at ceil(k / 2): a mask for each digit.

    The last mask says that it has overflowed already.
    """
    return [
        [-(-((k + 1) // 2) >> b & 1) for b in range(DIGITS)] + [-(k == 0)]
        for k in range(degree + 1)
    ]


@rule
def sweep_group(job: Sweeps, row: Array, group: int, worker: int) -> None:
    """Task: make the steps, and count each chain's unsatisfied edges."""
    _transpose(row)
    stream, step, flips = draw(job.seed, job.first_group + group), job.first_step, i64(0)
    while step < job.last_step:
        level, site = (step - job.origin) // job.round_steps, step % len(job.run_ends)
        stop = min(job.origin + (level + 1) * job.round_steps, job.last_step)
        count = min(job.run_ends[site] - site, stop - step)
        key, temperature = draw(stream, step - site), i64(job.temperatures[level])
        first, end = WORDS * (site + 1) + lane(), WORDS * (site + 1 + count)
        counted = WORDS * (job.last_step - len(job.run_ends) - (step - site) + 1)
        for index in range(first, end, lanes() * width()):
            before = row[u64(index)]
            _update(job, row, index, key, temperature)
            if index >= counted and _word(index) == 0:  # the last sweep speaks for all
                flips += (before ^ row[u64(index)]) & 1
        sync()
        step += count
    job.flips[group, lane()] = flips
    _count_unsatisfied(job, row)
    _transpose(row)


@rule
def _update(job: Sweeps, row: Array, index: int, key: int, temperature: int) -> None:
    vertex, word, mine = u64(index) // u64(WORDS), _word(index), load(row, index)
    bits = quick_draw(key, vertex)
    first, last = i64(job.starts[vertex]), i64(job.starts[vertex + u64(1)])
    affordable = job.quantiles[bits >> u64(64 - QUANTILE_BITS)] * temperature >> 24
    start = u64(max(last - first - affordable, 0) * (DIGITS + 1))
    if last - first <= 2 << FEW_DIGITS:
        flips = _overflows(job, row, word, mine, first, last, start, False)
    else:
        flips = _overflows(job, row, word, mine, first, last, start, True)
    # Without skips, chains that meet would never part, and a sweep could cycle for ever.
    skips = load(job.skips, i64(bits >> u64(40) & u64(SKIP_MASKS - 1)) * WORDS + word)
    store(row, index, mine ^ (flips & skips))


@rule
def _overflows(
    job: Sweeps, row: Array, word: int, mine: Any, edge: int, last: int, start: int, is_long: bool
) -> Any:
    """The chains whose counters overflow, as the unsatisfied edges are added two at a time."""
    ones, twos, fours = _digit(job, start, 0), _digit(job, start, 1), _digit(job, start, 2)
    d8, d16 = _digit(job, start, 3), _digit(job, start, 4)
    d32, d64, overflow = _digit(job, start, 5), _digit(job, start, 6), _digit(job, start, DIGITS)
    while edge < last:
        ones, carry = _half_add(ones, _unsatisfied(job, row, word, mine, edge))
        if edge + 1 < last:
            ones, other_carry = _half_add(ones, _unsatisfied(job, row, word, mine, edge + 1))
            carry = carry | other_carry
        twos, carry = _half_add(twos, carry)
        fours, carry = _half_add(fours, carry)
        if is_long:
            d8, carry = _half_add(d8, carry)
            d16, carry = _half_add(d16, carry)
            d32, carry = _half_add(d32, carry)
            d64, carry = _half_add(d64, carry)
        overflow = overflow | carry
        edge += 2
    return overflow


@rule
def _count_unsatisfied(job: Sweeps, row: Array) -> None:
    """Digit b of a total goes to vertex b of a spare block: transposed, that is an integer."""
    spare, vertices = len(row) - TOTALS * GROUP, len(job.run_ends) + 1
    for part in range(lane(), TOTALS * WORDS, lanes() * width()):
        word, total = _word(part), spare + part // WORDS * GROUP
        for vertex in range(part // WORDS, vertices, TOTALS):
            mine = load(row, WORDS * vertex + word)
            for edge in range(job.starts[vertex], job.starts[vertex + 1]):
                if job.columns[u64(edge)] < WORDS * vertex:
                    carry = _unsatisfied(job, row, word, mine, edge)
                    for index in range(total + word, total + WORDS * job.total_digits, WORDS):
                        digit, carry = _half_add(load(row, index), carry)
                        store(row, index, digit)
    sync()


@rule
def _transpose(row: Array) -> None:
    """Swap the off-diagonal quarters of each block, then those of its quarters, and so on."""
    shift, mask = 32, i64(0xFFFFFFFF)
    while shift:
        gap = WORDS * shift
        for k in range(lane(), len(row) // 2, lanes()):
            low = u64(k + (k & -gap))
            swapped = (row[low] >> shift ^ row[low + u64(gap)]) & mask
            row[low] ^= swapped << shift
            row[low + u64(gap)] ^= swapped
        sync()
        shift >>= 1
        mask ^= mask << shift


@rule
def _word(index: int) -> int:
    return index & (WORDS - width())


@rule
def _digit(job: Sweeps, start: int, place: int) -> Any:
    return broadcast(job.counters[start + u64(place)])


@rule
def _unsatisfied(job: Sweeps, row: Array, word: int, mine: Any, edge: int) -> Any:
    theirs = load(row, i64(u32(job.columns[u64(edge)])) + word)
    return mine ^ theirs ^ broadcast(i32(job.signs[u64(edge)]))


@rule
def _half_add(a: Any, b: Any) -> tuple[Any, Any]:
    return a ^ b, a & b
