"""Draw one move of one option from a few uniform numbers, reading the state and nothing more.

Kernels inline these functions for one chain. `batched` calls the same code with a tensor of chains
in place of each number, by replacing the primitives at the end of this file. So the code branches
only on the option, and chooses between values with `select`.

If `arrays.exact` is set, each move is as likely as its reverse, so sampling needs no correction.
"""

from typing import Any

from torchopt.compiler.changes import Move, no_move, reversal, rotation, set_one, set_two, swap
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, f64, i64, u64
from torchopt.problems.energy.moves.options import (
    CLOSE_LABEL,
    COPY,
    FROM_LIST,
    IN_LINE,
    NEARBY,
    RELABEL,
    REVERSE,
    STEP,
    SWAP,
    TRANSFER,
)
from torchopt.problems.energy.moves.table import Arrays

Settings = tuple[int, int, int, int, int, int, float]  # an option's columns, and its parameter
Entry = tuple[int, int, int, int]  # a row of `Arrays.entries`
Uniforms = tuple[float, float, float]  # in (0, 1)


@device_function
def new_label(
    arrays: Arrays, option: Settings, entry: Entry, state: Array, uniforms: Uniforms
) -> Move:
    """Draw a `RELABEL`, `CLOSE_LABEL` or `COPY` move."""
    action, _, gap, _, _, _, parameter = option
    site, least, count, _ = entry
    old = whole(at(state, site))
    if action == RELABEL:
        index = whole(uniforms[0] * (real(count - 1) + parameter))
        new = least + gap * index
        return only_if(index < count - 1, set_one(site, select(new >= old, new + gap, new)))
    if action == CLOSE_LABEL:
        new = _close_value(arrays, option, old, uniforms[0])
    else:
        new = whole(at(state, _listed_partner(arrays, entry, uniforms[0])))
    is_allowed = (new != old) & _fits(arrays, site, new)
    if action == COPY and arrays.exact:
        # A label is offered in proportion to its neighbours, so the old one must pass this too.
        witness = _listed_partner(arrays, entry, uniforms[1])
        is_allowed = is_allowed & (whole(at(state, witness)) == old)
    return only_if(is_allowed, set_one(site, new))


@device_function
def exchange(
    arrays: Arrays,
    option: Settings,
    entry: Entry,
    state: Array,
    positions: Array,
    uniforms: Uniforms,
) -> Move:
    """Draw a `SWAP` or `BOUNDED_SWAP` move."""
    site, partner = entry[0], _partner(arrays, option, entry, state, positions, uniforms)
    if option[0] == SWAP:
        return swap(state, site, partner)
    fit = _fits(arrays, site, at(state, partner)) & _fits(arrays, partner, at(state, site))
    return only_if(fit, swap(state, site, partner))


@device_function
def segment(
    arrays: Arrays,
    option: Settings,
    entry: Entry,
    state: Array,
    positions: Array,
    uniforms: Uniforms,
) -> Move:
    """Draw a `REVERSE` or `INSERT` move."""
    action, _, _, longest, _, _, _ = option
    site, partner = entry[0], _partner(arrays, option, entry, state, positions, uniforms)
    if action == REVERSE:
        return reversal(site, partner)
    block = whole(uniforms[2] * (longest - 1)) + min(longest, 2)
    first, last = smaller(site, partner), larger(site, partner)
    return rotation(first, last, select(site < partner, block, last - first + 1 - block))


@device_function
def step(
    arrays: Arrays, option: Settings, entry: Entry, state: Array, reach: Array, uniforms: Uniforms
) -> Move:
    """Draw a `STEP`, `DOUBLE_STEP` or `TRANSFER` move.

    A search stops a step at the bounds, where optima often lie. Sampling must refuse it.
    """
    site, cell = entry[0], entry[3]
    old, amount = real(at(state, site)), _amount(option, at(reach, cell), uniforms[0])
    is_search = not arrays.exact
    if option[0] == STEP:
        new = _clamped(arrays, site, old + amount)
        return only_if((new != old) & ((new == old + amount) | is_search), set_one(site, new))
    partner = _listed_partner(arrays, entry, uniforms[1])
    partner_old, partner_amount = real(at(state, partner)), -amount
    if option[0] != TRANSFER:
        partner_amount = _amount(option, at(reach, cell + partner - site), uniforms[2])
    fit = _fits(arrays, site, old + amount) & _fits(arrays, partner, partner_old + partner_amount)
    if option[0] == TRANSFER and is_search:
        low, high = bounds_of(arrays.bounds, site)
        partner_low, partner_high = bounds_of(arrays.bounds, partner)
        amount = smaller(amount, smaller(high - old, partner_old - partner_low))
        amount = larger(amount, larger(low - old, partner_old - partner_high))
        partner_amount = -amount
    new = _clamped(arrays, site, old + amount)
    partner_new = _clamped(arrays, partner, partner_old + partner_amount)
    return only_if((new != old) & (fit | is_search), set_two(site, new, partner, partner_new))


@device_function
def _amount(option: Settings, reach: float, uniform: float) -> float:
    """Return a symmetric step with a median size of `reach`, and heavy tails on a log scale."""
    _, _, _, _, _, is_whole, factor = option
    signed = 2.0 * uniform - 1.0
    size = factor * reach * abs(signed) / (1.0 - abs(signed))
    if is_whole != 0:
        size = real(whole(smaller(size, 2.0**60)) + 1)
    return select(signed < 0.0, -size, size)


@device_function
def _partner(
    arrays: Arrays,
    option: Settings,
    entry: Entry,
    state: Array,
    positions: Array,
    uniforms: Uniforms,
) -> int:
    """Return a move's second site, or its first if the search ends outside the line."""
    _, search, width, _, _, _, chance_beside = option
    site, first, length, cell = entry
    if search == FROM_LIST:
        return _listed_partner(arrays, entry, uniforms[0])
    if search == IN_LINE:
        return first + whole(uniforms[0] * length)
    if search == NEARBY:
        offset = whole(uniforms[0] * (2 * width)) - width
        partner = site + select(offset < 0, offset, offset + 1)
    else:
        value = _close_value(arrays, option, whole(at(state, site)), uniforms[0])
        partner = whole(at(positions, cell + value))
        beside = select(partner < site, partner + 1, partner - 1)
        partner = select(uniforms[1] < chance_beside, beside, partner)
    return select((first <= partner) & (partner < first + length), partner, site)


@device_function
def _listed_partner(arrays: Arrays, entry: Entry, uniform: float) -> int:
    return whole(at(arrays.lists, entry[1] + whole(uniform * entry[2])))


@device_function
def _close_value(arrays: Arrays, option: Settings, value: int, uniform: float) -> int:
    _, _, count, _, start, _, _ = option
    return whole(at(arrays.lists, start + value * count + whole(uniform * count)))


@device_function
def _fits(arrays: Arrays, site: int, value: Any) -> bool:
    low, high = bounds_of(arrays.bounds, site)
    return (low <= value) & (value <= high)


@device_function
def _clamped(arrays: Arrays, site: int, value: float) -> float:
    low, high = bounds_of(arrays.bounds, site)
    return smaller(larger(value, low), high)


# The primitives, for one chain.


@device_function
def at(array: Array, index: int) -> Any:
    return array[u64(index)]


@device_function
def bounds_of(bounds: Array, site: int) -> tuple[float, float]:
    return bounds[u64(site), 0], bounds[u64(site), 1]


@device_function
def whole(value: Any) -> int:
    return i64(value)


@device_function
def real(value: Any) -> float:
    return f64(value)


@device_function
def select(condition: bool, a: Any, b: Any) -> Any:
    return a if condition else b


@device_function
def smaller(a: Any, b: Any) -> Any:
    return min(a, b)


@device_function
def larger(a: Any, b: Any) -> Any:
    return max(a, b)


@device_function
def only_if(condition: bool, move: Move) -> Move:
    return move if condition else no_move()
