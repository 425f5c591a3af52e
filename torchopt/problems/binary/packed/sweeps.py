"""Metropolis sweeps of a group of chains, on a graph whose edges all weigh the same, up to sign.

With u of its d edges unsatisfied, a spin costs d - 2u to flip. So a random number gives the least
u at which it flips, and that serves the whole group. Each chain counts its own u in binary, with a
word for each digit.

A row holds `WORDS` words for each vertex. It comes and goes with each 64 x 64 block of bits
transposed, so that a word is 64 vertices of one chain.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.kernels.draws import draw
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, add_at, i32, i64, lane, lanes, sync, u32, u64
from torchopt.problems.binary.packed.words import WORDS, broadcast, load, lowest_bit, store, width
from torchopt.problems.binary.spins import QUANTILE_BITS, quick_draw

GROUP = 64 * WORDS  # chains
FEW_DIGITS, DIGITS = 3, 11  # of a counter: enough for degrees of 16, and of 4,096
BLOCK_WARPS = 32  # on a GPU, a group has a whole multiprocessor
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
    flips: Array  # [groups]: those of each group's first chain
    unsatisfied: Array  # [groups, GROUP]: each chain's edges, after the last step
    totals: Array  # [workers, parts * total_digits * WORDS]

    SCRATCH = ("totals",)  # type: ignore[misc]
    WARPS = BLOCK_WARPS  # type: ignore[misc]
    MOST_REGISTERS = 64  # type: ignore[misc]


def counter_starts(degree: int) -> NDArray[np.int32]:
    """Return the first values of the bit-sliced counters. Row k overflows at ceil(k / 2).

    A row has a mask for each digit, and a last one that is set if it has overflowed already.
    """
    needed = (np.arange(degree + 1)[:, None] + 1) // 2
    return -np.hstack([-needed >> np.arange(DIGITS) & 1, needed == 0]).astype(np.int32).ravel()


@device_function
def sweep_group(job: Sweeps, row: Array, group: int, worker: int) -> None:
    """Make the steps of one group, and count each chain's unsatisfied edges."""
    _transpose(row)
    sites, stream = len(job.run_ends), draw(job.seed, job.first_group + group)
    step, flips = job.first_step, i64(0)
    level, site = (step - job.origin) // job.round_steps, step % sites
    while step < job.last_step:
        round_end = job.origin + (level + 1) * job.round_steps
        count = min(job.run_ends[site] - site, min(round_end, job.last_step) - step)
        key, temperature = draw(stream, step - site), i64(job.temperatures[level])
        first, end = WORDS * (site + 1) + lane(), WORDS * (site + 1 + count)
        for index in range(first, end, lanes() * width()):
            flipped = _update(job, row, index, key, temperature)
            flips += flipped if _word(index) == 0 else 0
        sync()
        step, site = step + count, site + count if site + count < sites else 0
        level += step == round_end
    add_at(job.flips, group, flips)
    _count_unsatisfied(job, row, job.totals[worker], job.unsatisfied[group])
    _transpose(row)


@device_function
def _update(job: Sweeps, row: Array, index: int, key: int, temperature: int) -> int:
    """Make a Metropolis step at one vertex in many chains. Return 1 if the first chain flipped."""
    vertex, word, mine = u64(index) // u64(WORDS), _word(index), load(row, index)
    bits = quick_draw(key, vertex)
    first, last = i64(job.starts[vertex]), i64(job.starts[vertex + u64(1)])
    affordable = job.quantiles[bits >> u64(64 - QUANTILE_BITS)] * temperature >> 24
    start = u64(max(last - first - affordable, 0) * (DIGITS + 1))
    low = _digit(job, start, 0), _digit(job, start, 1), _digit(job, start, 2)
    flips = _digit(job, start, DIGITS)
    if last - first <= 2 << FEW_DIGITS:
        flips = flips | _add_edges(job, row, word, mine, first, last, low)[1]
    else:
        flips = flips | _add_many_edges(job, row, word, mine, first, last, low, start)
    # Without skips, chains that meet would never part, and a sweep could cycle for ever.
    skips = load(job.skips, i64(bits >> u64(40) & u64(SKIP_MASKS - 1)) * WORDS + word)
    store(row, index, mine ^ (flips & skips))
    return lowest_bit(flips & skips)


@device_function
def _add_edges(
    job: Sweeps, row: Array, word: int, mine: Any, edge: int, last: int, low: Any
) -> tuple[Any, Any]:
    """Count unsatisfied edges in three binary digits. Return those, and a mask of overflows."""
    (ones, twos, fours), overflow = low, broadcast(i32(0))
    while edge < last:
        ones, carry = _half_add(ones, _unsatisfied(job, row, word, mine, edge))
        if edge + 1 < last:
            ones, other_carry = _half_add(ones, _unsatisfied(job, row, word, mine, edge + 1))
            carry = carry | other_carry
        twos, carry = _half_add(twos, carry)
        fours, carry = _half_add(fours, carry)
        overflow = overflow | carry
        edge += 2
    return (ones, twos, fours), overflow


@device_function
def _add_many_edges(
    job: Sweeps, row: Array, word: int, mine: Any, edge: int, last: int, low: Any, start: int
) -> Any:
    """Count the unsatisfied edges of a high-degree vertex, and return a mask of overflows."""
    middle, high = _four_digits(job, start, FEW_DIGITS), _four_digits(job, start, FEW_DIGITS + 4)
    overflow = broadcast(i32(0))
    while edge < last:
        if edge + 8 <= last:  # unrolled, with its loads side by side
            low, carry = _add_eight_edges(job, row, word, mine, edge, low)
        else:
            low, carry = _add_edges(job, row, word, mine, edge, last, low)
        middle, carry = _increment(middle, carry)
        high, carry = _increment(high, carry)
        overflow = overflow | carry
        edge += 8
    return overflow


@device_function
def _add_eight_edges(
    job: Sweeps, row: Array, word: int, mine: Any, edge: int, low: Any
) -> tuple[Any, Any]:
    """Add eight edges to a counter's three low digits, and return those and the carry."""
    ones, twos, fours = low
    ones, a = _add_two_edges(job, row, word, mine, edge, ones)
    ones, b = _add_two_edges(job, row, word, mine, edge + 2, ones)
    ones, c = _add_two_edges(job, row, word, mine, edge + 4, ones)
    ones, d = _add_two_edges(job, row, word, mine, edge + 6, ones)
    twos, first = _full_add(twos, a, b)
    twos, second = _full_add(twos, c, d)
    fours, carry = _full_add(fours, first, second)
    return (ones, twos, fours), carry


@device_function
def _add_two_edges(
    job: Sweeps, row: Array, word: int, mine: Any, edge: int, ones: Any
) -> tuple[Any, Any]:
    one = _unsatisfied(job, row, word, mine, edge)
    return _full_add(ones, one, _unsatisfied(job, row, word, mine, edge + 1))


@device_function
def _four_digits(job: Sweeps, start: int, place: int) -> Any:
    a, b = _digit(job, start, place), _digit(job, start, place + 1)
    return a, b, _digit(job, start, place + 2), _digit(job, start, place + 3)


@device_function
def _increment(digits: Any, carry: Any) -> tuple[Any, Any]:
    a, carry = _half_add(digits[0], carry)
    b, carry = _half_add(digits[1], carry)
    c, carry = _half_add(digits[2], carry)
    d, carry = _half_add(digits[3], carry)
    return (a, b, c, d), carry


@device_function
def _count_unsatisfied(job: Sweeps, row: Array, totals: Array, counts: Array) -> None:
    """Count each chain's unsatisfied edges: in binary over parts of the graph, and then in all."""
    stride = WORDS * job.total_digits
    parts = len(totals) // stride
    for k in range(lane(), parts * WORDS, lanes() * width()):
        word, part = _word(k), k // WORDS
        first, end = part * stride + word, (part + 1) * stride
        for index in range(first, end, WORDS):
            store(totals, index, broadcast(i32(0)))
        for vertex in range(part, len(job.run_ends) + 1, parts):
            mine = load(row, WORDS * vertex + word)
            for edge in range(job.starts[vertex], job.starts[vertex + 1]):
                if job.columns[u64(edge)] < WORDS * vertex:
                    carry = _unsatisfied(job, row, word, mine, edge)
                    for index in range(first, end, WORDS):
                        digit, carry = _half_add(load(totals, index), carry)
                        store(totals, index, digit)
    sync()
    for chain in range(lane(), GROUP, lanes()):
        count = i64(0)
        for place in range(job.total_digits):
            for index in range(WORDS * place + (chain >> 6), len(totals), stride):
                count += (totals[u64(index)] >> (chain & 63) & 1) << place
        counts[u64(chain)] = count


@device_function
def _transpose(row: Array) -> None:
    """Transpose each 64 x 64 block of bits in place, by swapping ever smaller quarters."""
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


@device_function
def _word(index: int) -> int:
    return index & (WORDS - width())


@device_function
def _digit(job: Sweeps, start: int, place: int) -> Any:
    return broadcast(job.counters[start + u64(place)])


@device_function
def _unsatisfied(job: Sweeps, row: Array, word: int, mine: Any, edge: int) -> Any:
    theirs = load(row, i64(u32(job.columns[u64(edge)])) + word)
    return mine ^ theirs ^ broadcast(i32(job.signs[u64(edge)]))


@device_function
def _half_add(a: Any, b: Any) -> tuple[Any, Any]:
    return a ^ b, a & b


@device_function
def _full_add(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    return a ^ b ^ c, a & b | (a ^ b) & c
