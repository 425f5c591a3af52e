"""Sums of many terms, for values that are reported as exact."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def exact_sum(blocks: Iterable[NDArray[Any]]) -> float:
    """Sum blocks of terms: integers exactly, and floats as `math.fsum` does but faster."""
    parts = [part for terms in blocks for part in _high_and_low(terms)]
    return sum(parts) if all(isinstance(part, int) for part in parts) else math.fsum(parts)


def _high_and_low(terms: NDArray[Any]) -> tuple[float, float]:
    """Split the terms into high and low parts, and sum each. The first sum is exact."""
    if terms.dtype.kind != "f":
        return int((terms >> 32).sum()) << 32, int((terms & 0xFFFFFFFF).sum())
    high = np.abs(terms)
    pivot = math.ldexp(1.0, min(math.frexp(high.sum())[1] + 1, 1023))
    np.add(terms, pivot, out=high)
    high -= pivot
    return float(high.sum()), float(np.subtract(terms, high, out=high).sum())
