"""The device functions that generated code calls."""

import math
from typing import Any

from llvmlite import ir
from numba import types

from torchopt.kernels.jit import device_function, instruction, routine
from torchopt.kernels.lanes import Array, f64, from_lane, lane, lanes, times, u64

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


@instruction(
    lambda index: types.int64,
    lambda builder, x: builder.asm(ir.FunctionType(x.type, [x.type]), "", "=r,0", [x], False),
)
def opaque(index: int) -> int:
    """Hide a loop's index from the compiler, which then neither unrolls nor vectorises the loop."""
    return index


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
