"""Vector arithmetic for the kernels, as loops: they compile quickly, and use no BLAS threads."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba.extending import register_jitable

from torchopt.annealing.schedules import Floats

F = TypeVar("F", bound=Callable[..., Any])


def _vectorised(function: F) -> F:
    """Compile a loop whose sums may be reordered, while NaN and infinity keep their meaning."""
    return register_jitable(fastmath={"reassoc", "contract"}, _nrt=False)(function)


@_vectorised
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@_vectorised
def add(vector: Floats, share: float, other: Floats) -> None:
    for i in range(len(vector)):
        vector[i] += share * other[i]


@_vectorised
def scale(vector: Floats, factor: float) -> None:
    for i in range(len(vector)):
        vector[i] *= factor


@_vectorised
def longest(vector: Floats) -> float:
    length = 0.0
    for i in range(len(vector)):
        length = max(length, abs(vector[i]))
    return length
