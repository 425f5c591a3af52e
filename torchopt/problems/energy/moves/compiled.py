"""The built-in moves as the compiled Metropolis loop calls them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.compiler.changes import LISTED, NONE, REVERSAL, TWO, Move, listed
from torchopt.kernels.draws import below, draw
from torchopt.kernels.jit import device_function, routine
from torchopt.kernels.lanes import Array, f64, i64, times, u64
from torchopt.problems.energy.moves.adaptation import (
    FADING,
    GROWTH,
    LEAST_REACH,
    LEAST_WHOLE_REACH,
    SHRINKAGE,
    merit,
    step_weight,
    uphill_chance,
)
from torchopt.problems.energy.moves.drawing import (
    Entry,
    Settings,
    Uniforms,
    exchange,
    new_label,
    segment,
    step,
)
from torchopt.problems.energy.moves.options import BOUNDED_SWAP, COPY, INSERT, SHUFFLE, STEP, SWAP
from torchopt.problems.energy.moves.table import (
    ACTION,
    BLOCK,
    CLOSE,
    ENTRY_COUNT,
    FIRST_ENTRY,
    IS_REGULAR,
    IS_WHOLE,
    SCATTERED,
    SEARCH,
    WIDTH,
    Arrays,
    MoveTable,
)

# A chain's record of each option. The four tallies fade. For the last, see `MoveTable.counted`.
SHARE, FIRST_SHARE, TRIES, ACCEPTED, GAIN, EFFORT, NEXT_ENTRY, COUNTED = range(8)
COLUMNS = 8
CACHE_LINE = 128  # bytes; two threads that write to one line slow each other down


# An option as a block of steps holds it: its number and settings, where its entries start and how
# many there are, and its first entry if the others differ from that only by counting up the site.
Chosen = tuple[int, Settings, int, int, Entry, bool]


class LabelMoves(NamedTuple):
    """Moves that relabel a site or swap two. The subclasses draw other moves, with other code."""

    arrays: Arrays
    mix: Array  # [chains, options or more, COLUMNS]
    positions: Array  # [chains, ...], as in `MoveTable`
    reach: Array

    SAVED = ("mix", "reach")  # type: ignore[misc]

    def choose_option(self, chain: int, bits: int) -> Chosen:
        number, left = 0, f64(below(bits, 2**24)) * 2.0**-24
        for k in range(len(self.arrays.parameters) - 1):
            left -= self.mix[chain, k, SHARE]
            number += i64(left >= 0.0)
        return _chosen(self.arrays, number)

    def draw_move(
        self,
        chain: int,
        option: Chosen,
        state: Array,
        sites: Array,
        values: Array,
        site: int,
        bits: int,
    ) -> Move:
        settings, entry = option[1], _drawn_entry(self.arrays, option, site, bits)
        if settings[ACTION] <= COPY:
            return new_label(self.arrays, settings, entry, state, _uniforms(bits))
        return exchange(self.arrays, settings, entry, state, self.positions[chain], _uniforms(bits))

    def note_accepted(self, chain: int, option: Chosen, move: Move, state: Array) -> float:
        return self.mix[chain, option[0], COUNTED]

    def reset_moves(self, chain: int, state: Array) -> None:
        for site in range(len(self.arrays.lookups)):
            _note_position(self.arrays, self.positions[chain], state, site)

    def tally(
        self, chain: int, option: Chosen, steps: int, accepted: int, gain: float, effort: float
    ) -> None:
        _tally(self.mix[chain, option[0]], steps, accepted, gain, effort)

    def adapt_moves(self, chain: int, steps: int, beta: float) -> None:
        if len(self.arrays.parameters) > 1 and not self.arrays.exact:
            _adapt_shares(self.mix[chain], len(self.arrays.parameters))

    def shares(self) -> Tensor:
        """Return each option's present share of the steps, as `[chains, options]`."""
        return self.mix[:, : len(self.arrays.parameters), SHARE]


class OrderMoves(LabelMoves):
    """Moves that swap two sites, or reverse or rotate a segment."""

    def draw_move(
        self,
        chain: int,
        option: Chosen,
        state: Array,
        sites: Array,
        values: Array,
        site: int,
        bits: int,
    ) -> Move:
        settings, entry = option[1], _drawn_entry(self.arrays, option, site, bits)
        if settings[ACTION] <= BOUNDED_SWAP:
            return exchange(
                self.arrays, settings, entry, state, self.positions[chain], _uniforms(bits)
            )
        return segment(self.arrays, settings, entry, state, self.positions[chain], _uniforms(bits))

    def note_accepted(self, chain: int, option: Chosen, move: Move, state: Array) -> float:
        _note_positions(self.arrays, self.positions[chain], state, move)
        return self.mix[chain, option[0], COUNTED]


class AnyMoves(LabelMoves):
    """All the moves of declared variables."""

    def draw_move(
        self,
        chain: int,
        option: Chosen,
        state: Array,
        sites: Array,
        values: Array,
        site: int,
        bits: int,
    ) -> Move:
        settings, entry = option[1], _drawn_entry(self.arrays, option, site, bits)
        if settings[ACTION] >= STEP:
            return step(self.arrays, settings, entry, state, self.reach[chain], _uniforms(bits))
        return _discrete_move(
            self.arrays, settings, entry, state, self.positions[chain], _uniforms(bits)
        )

    def note_accepted(self, chain: int, option: Chosen, move: Move, state: Array) -> float:
        arrays, settings, first, site = self.arrays, option[1], option[4], move[1]
        _note_positions(arrays, self.positions[chain], state, move)
        if settings[ACTION] < STEP or arrays.exact:
            return self.mix[chain, option[0], COUNTED]
        cell, span = first[3] + site - first[0], arrays.bounds[site, 1] - arrays.bounds[site, 0]
        chance = uphill_chance(self.reach[chain, cell], span, settings[IS_WHOLE])
        _rescale(arrays, settings, self.reach[chain], site, cell, GROWTH)
        return chance

    def tally(
        self, chain: int, option: Chosen, steps: int, accepted: int, gain: float, effort: float
    ) -> None:
        record = self.mix[chain, option[0]]
        _tally(record, steps, accepted, gain, effort)
        if option[1][ACTION] >= STEP and not self.arrays.exact:
            _shrink_steps(self.arrays, option, record, self.reach[chain], steps)


class ListingMoves(LabelMoves):
    """The moves of `torchopt.proposals`, where some must list the sites that they change."""

    def draw_move(
        self,
        chain: int,
        option: Chosen,
        state: Array,
        sites: Array,
        values: Array,
        site: int,
        bits: int,
    ) -> Move:
        arrays, settings = self.arrays, option[1]
        entry, start = (
            _drawn_entry(arrays, option, site, bits),
            arrays.options[option[0], SCATTERED],
        )
        if settings[ACTION] == SHUFFLE:
            return _shuffled(arrays.lists, entry, state, sites, values, draw(bits, 2))
        move = _discrete_move(
            arrays, settings, entry, state, self.positions[chain], _uniforms(bits)
        )
        if start < 0 or move[0] == NONE:
            return move
        return _scattered(arrays.lists, start, move, state, sites, values)


class CompiledMoves(MoveTable):
    """A table of moves that also makes the arrays of its chains."""

    def for_chains(self, chains: int) -> LabelMoves:
        """Return the moves for so many chains, in the class with the least code that draws them."""
        actions = [option.action for option in self.options]
        kind: Any = AnyMoves
        if LISTED in self.domain.kinds:
            kind = ListingMoves
        elif max(actions) <= BOUNDED_SWAP and not self.position_count:
            kind = LabelMoves
        elif SWAP <= min(actions) <= max(actions) <= INSERT:
            kind = OrderMoves
        mix = _rows(chains, len(actions) * COLUMNS, torch.float64).view(chains, -1, COLUMNS)
        mix[:, : len(actions), SHARE : FIRST_SHARE + 1] = torch.from_numpy(self.shares)[:, None]
        mix[:, : len(actions), COUNTED] = torch.from_numpy(self.counted)
        reach = _rows(chains, len(self.first_reach), torch.float64)
        reach[:, : len(self.first_reach)] = torch.from_numpy(self.first_reach)
        return kind(self.arrays, mix, _rows(chains, self.position_count, torch.int32), reach)


def _rows(chains: int, length: int, dtype: torch.dtype) -> Tensor:
    """Return zeros `[chains, length or more]`, of which no two rows share a line of the cache."""
    unit = CACHE_LINE // dtype.itemsize
    return torch.zeros((chains, (length // unit + 1) * unit), dtype=dtype, device="cpu")


@device_function
def _chosen(arrays: Arrays, number: int) -> Chosen:
    row, parameter = arrays.options[u64(number)], arrays.parameters[u64(number)]
    settings = (
        row[ACTION],
        row[SEARCH],
        row[WIDTH],
        row[BLOCK],
        row[CLOSE],
        row[IS_WHOLE],
        parameter,
    )
    first, count = row[FIRST_ENTRY], row[ENTRY_COUNT]
    return number, settings, first, count, _entry(arrays, first), row[IS_REGULAR] != 0


@device_function
def _drawn_entry(arrays: Arrays, option: Chosen, site: int, bits: int) -> Entry:
    """Return a move's entry. A search takes the sites in turn if the option has them all."""
    start, count, first, is_regular = option[2], option[3], option[4], option[5]
    index = i64(site)
    if arrays.exact or count != len(arrays.lookups):
        index = below(draw(bits, 1), count)
    if is_regular:
        return first[0] + index, first[1], first[2], first[3]
    return _entry(arrays, start + index)


@device_function
def _uniforms(bits: int) -> Uniforms:
    more = draw(bits, 0)
    return _uniform(bits), _uniform(more), _uniform(more >> u64(32))


@device_function
def _entry(arrays: Arrays, index: int) -> Entry:
    entries, k = arrays.entries, u64(index)
    return i64(entries[k, 0]), i64(entries[k, 1]), i64(entries[k, 2]), i64(entries[k, 3])


@device_function
def _uniform(bits: int) -> float:
    return (f64(i64(bits & u64(0xFFFFFFFF))) + 0.5) * 2.0**-32


@device_function
def _discrete_move(
    arrays: Arrays,
    settings: Settings,
    entry: Entry,
    state: Array,
    positions: Array,
    uniforms: Uniforms,
) -> Move:
    if settings[ACTION] <= COPY:
        return new_label(arrays, settings, entry, state, uniforms)
    if settings[ACTION] <= BOUNDED_SWAP:
        return exchange(arrays, settings, entry, state, positions, uniforms)
    return segment(arrays, settings, entry, state, positions, uniforms)


@device_function
def _scattered(
    lists: Array, start: int, move: Move, state: Array, sites: Array, values: Array
) -> Move:
    """List the changes of a reversal or rotation of some places in a list of sites."""
    first, length = start + move[1], move[2] - move[1] + 1
    for k in range(length):
        source = length - 1 - k if move[0] == REVERSAL else (k + i64(move[3])) % length
        sites[k], values[k] = lists[first + k], state[lists[first + source]]
    return listed(length)


@device_function
def _shuffled(
    lists: Array, entry: Entry, state: Array, sites: Array, values: Array, bits: int
) -> Move:
    """List a line's sites, with their values in a uniform order."""
    _, first, length, _ = entry
    for k in range(length):
        other = below(draw(bits, k), k + 1)
        sites[k], values[k] = lists[first + k], values[other]
        values[other] = state[lists[first + k]]
    return listed(length)


@device_function
def _note_positions(arrays: Arrays, positions: Array, state: Array, move: Move) -> None:
    """Record where the values that an accepted move has shifted are now."""
    if arrays.lookups[u64(move[1])] < 0:
        return
    _note_position(arrays, positions, state, move[2])
    for site in range(move[1], move[1] + 1 if move[0] == TWO else move[2]):
        _note_position(arrays, positions, state, site)


@device_function
def _note_position(arrays: Arrays, positions: Array, state: Array, site: int) -> None:
    if arrays.lookups[u64(site)] >= 0:
        positions[u64(arrays.lookups[u64(site)] + i64(state[u64(site)]))] = site


@device_function
def _tally(record: Array, steps: int, accepted: int, gain: float, effort: float) -> None:
    record[TRIES] += steps
    record[EFFORT] += effort
    if 0.0 < gain < 1e300:  # a move out of a forbidden state gains without limit
        record[ACCEPTED] += accepted
        record[GAIN] += gain


@routine
def _adapt_shares(mix: Array, count: int) -> None:
    """Share the steps among the options, by what each has lately gained for its effort."""
    tries, accepted, gain, effort = 1.0, 0.0, 0.0, 1.0
    for k in range(count):
        for column in range(TRIES, EFFORT + 1):
            mix[k, column] = times(FADING, mix[k, column])
        tries, accepted = tries + mix[k, TRIES], accepted + mix[k, ACCEPTED]
        gain, effort = gain + mix[k, GAIN], effort + mix[k, EFFORT]
    mean_merit, mean_cost, total = 0.0, effort / tries, 0.0
    for k in range(count):
        mix[k, SHARE] = merit(mix[k, GAIN], mix[k, EFFORT], accepted, gain, effort)
        mean_merit += times(mix[k, FIRST_SHARE], mix[k, SHARE])
    for k in range(count):
        cost = (mix[k, EFFORT] + mean_cost) / (mix[k, TRIES] + 1.0)
        mix[k, SHARE] = step_weight(
            mix[k, FIRST_SHARE], mix[k, SHARE] / mean_merit, cost, mean_cost
        )
        total += mix[k, SHARE]
    for k in range(count):
        mix[k, SHARE] /= total


@routine
def _shrink_steps(arrays: Arrays, option: Chosen, record: Array, reach: Array, steps: int) -> None:
    """Shrink one site's reach for each step, in turn, since the loop reports no refused move."""
    settings, start, count = option[1], option[2], option[3]
    index = i64(record[NEXT_ENTRY])
    for _ in range(steps):
        entry = _entry(arrays, start + index)
        _rescale(arrays, settings, reach, entry[0], entry[3], SHRINKAGE)
        index = index + 1 if index + 1 < count else 0
    record[NEXT_ENTRY] = index


@device_function
def _rescale(
    arrays: Arrays, settings: Settings, reach: Array, site: int, cell: int, factor: float
) -> None:
    span = arrays.bounds[site, 1] - arrays.bounds[site, 0]
    least = LEAST_WHOLE_REACH if settings[IS_WHOLE] != 0 else LEAST_REACH * span
    reach[cell] = max(min(factor * reach[cell], span), least)
