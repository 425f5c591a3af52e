"""The device functions that generated code calls."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from torchopt.kernels.jit import device_function, instruction, routine
from torchopt.kernels.lanes import Array, f64, from_lane, lane, lanes, times, u64

ADDRESS_FIELD = 4  # of Numba's arrays
LOG_2 = math.log(2)
LOG_2_HEAD, LOG_2_TAIL = 0.693145751953125, 1.4286068203094173e-06  # whole * head is exact
EXP_SERIES = tuple((1 / math.factorial(k), 1 / math.factorial(k + 1)) for k in range(12, -1, -2))
NEARLY_SORTED = 16  # descents, up to which insertion alone is quickest


def _select(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    chosen = builder.select(condition, a, b)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@instruction(
    lambda condition, a, b: (
        a if a == b else types.float64 if a in types.real_domain else types.int64
    ),
    _select,
    keeps=1,
)
def pick(condition: Any, a: Any, b: Any) -> Any:
    """Choose between two numbers without a branch."""
    return a if condition else b


@instruction(
    lambda a, b: types.float64, lambda builder, a, b: builder.fadd(a, b, flags=["reassoc"])
)
def add_in_any_order(total: float, term: float) -> float:
    """Add a term to a sum that the compiler may reorder, and so vectorise."""
    return total + term


def _contracted(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@instruction(lambda a, b, c: types.float64, _contracted)
def multiply_add(a: float, b: float, c: float) -> float:
    """Return `a * b + c`, in one instruction if the processor has it."""
    return a * b + c


def _hide(builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


@instruction(lambda index: types.int64, _hide)
def opaque(index: int) -> int:
    """Hide a loop's index from the compiler, which then neither unrolls nor vectorises the loop."""
    return index


def _hide_address(builder: Any, array: Any) -> Any:
    address = builder.extract_value(array, ADDRESS_FIELD)
    return builder.insert_value(array, _hide(builder, address), ADDRESS_FIELD)


@instruction(lambda array: array, _hide_address)
def opaque_array(array: Array) -> Array:
    """Hide an array's address from the compiler.

    It then vectorises a loop that reads one part and writes another, after checking at run time
    that they lie apart.
    """
    return array


def _as_exponent(builder: Any, whole: Any) -> Any:
    biased = builder.fadd(whole, whole.type(2.0**52 + 1023))  # its last bits are then the exponent
    bits = builder.bitcast(biased, ir.IntType(64))
    return builder.bitcast(builder.shl(bits, bits.type(52)), whole.type)


@instruction(lambda whole: types.float64, _as_exponent)
def power_of_two(whole: float) -> float:
    """Return 2 to a whole power between -1022 and 1023."""
    return 2.0**whole


@device_function
def inline_exp(x: float) -> float:
    """Return exp(x) to a few units in the last place, in a form that can be vectorised."""
    half = 0.5 * pick(x < -750.0, -750.0, pick(x > 750.0, 750.0, x))
    whole = np.floor(half * (1 / LOG_2) + 0.5)
    rest, even, odd = half - whole * LOG_2_HEAD - whole * LOG_2_TAIL, 0.0, 0.0
    for of_even, of_odd in EXP_SERIES:  # two chains of products take half as long as one
        even, odd = multiply_add(even, rest * rest, of_even), multiply_add(odd, rest * rest, of_odd)
    root = multiply_add(odd, rest, even) * power_of_two(whole)
    return root * pick(x < -750.0, 0.0, root)


@device_function
def larger(a: Any, b: Any) -> Any:
    """Return the larger number, or NaN if either is, as PyTorch does."""
    return pick((a > b) | (a != a), a, b)


@device_function
def smaller(a: Any, b: Any) -> Any:
    """Return the smaller number, or NaN if either is."""
    return pick((a < b) | (a != a), a, b)


@device_function
def lane_max(value: Any) -> Any:
    """Return the largest of every lane's `value`."""
    for level in range(5 if lanes() > 1 else 0):
        value = larger(value, from_lane(value, lane() ^ (1 << level)))
    return value


@routine
def log_determinant(cells: Array, first: int, size: int, to_sign: int, to_logarithm: int) -> None:
    """Store the sign and log |det| of the matrix from `first` on, by elimination in place."""
    matrix, sign, logarithm = cells[first:], 1.0, 0.0
    for k in range(size):
        best = k
        for row in range(k + 1, size):
            best = (
                row
                if abs(matrix[u64(row * size + k)]) > abs(matrix[u64(best * size + k)])
                else best
            )
        for column in range(k, size if best != k else k):
            here, there = u64(k * size + column), u64(best * size + column)
            matrix[here], matrix[there] = matrix[there], matrix[here]
        pivots, pivot = matrix[k * size + k :], f64(matrix[u64(k * size + k)])
        if pivot == 0.0:
            sign, logarithm = 0.0, -math.inf
            break
        sign = sign if (pivot > 0.0) == (best == k) else -sign
        logarithm += math.log(abs(pivot))
        for row in range(k + 1, size):
            others = matrix[row * size + k :]
            ratio = others[0] / pivot
            for column in range(1, size - k):
                others[u64(column)] -= times(ratio, pivots[u64(column)])
    cells[to_sign], cells[to_logarithm] = sign, logarithm


@routine
def sort_line(cells: Array, first: int, length: int, to_places: int) -> None:
    """Sort values from `first` on, and their places `to_places` cells later, by Shell's method."""
    descents = 0
    for cell in range(first + 1, first + length):
        descents += not cells[u64(cell - 1)] <= cells[u64(cell)]
    gap = length if descents > NEARLY_SORTED else 2
    while gap > 1:
        gap = gap // 3 + 1
        for cell in range(first + gap, first + length):
            value, place, hole = cells[u64(cell)], cells[u64(cell + to_places)], cell
            while hole >= first + gap:
                other, its_place = cells[u64(hole - gap)], cells[u64(hole - gap + to_places)]
                if not _precedes(value, place, other, its_place):
                    break
                cells[u64(hole)], cells[u64(hole + to_places)] = other, its_place
                hole -= gap
            cells[u64(hole)], cells[u64(hole + to_places)] = value, place


@device_function
def _precedes(a: Any, place_of_a: Any, b: Any, place_of_b: Any) -> bool:
    """Compare as PyTorch's stable sort does, which puts NaN last."""
    if (a > b) | (a < b):
        return a < b
    return place_of_a < place_of_b if (a != a) == (b != b) else b != b
