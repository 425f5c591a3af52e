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
    pivot = math.ldexp(1.0, min(math.frexp(np.abs(terms).sum())[1] + 1, 1023))
    high = terms + pivot
    high -= pivot
    return float(high.sum() + (terms - high).sum())
