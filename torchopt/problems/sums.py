"""Sums of many terms, for values that are reported as exact."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def exact_sum(terms: NDArray[Any]) -> float:
    """An int for integers, of any size. For floats, as `math.fsum` but at NumPy's pace.

    Each term is split into a high part, which adds up without rounding, and a small remainder.
    """
    if terms.dtype.kind != "f":
        return (int((terms >> 32).sum()) << 32) + int((terms & 0xFFFFFFFF).sum())
    high = np.abs(terms)
    pivot = math.ldexp(1.0, min(math.frexp(high.sum())[1] + 1, 1023))
    np.add(terms, pivot, out=high)
    high -= pivot
    return float(high.sum() + np.subtract(terms, high, out=high).sum())
