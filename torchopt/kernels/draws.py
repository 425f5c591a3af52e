"""Random draws that depend on (seed, chain, step) alone, and the Metropolis test on them."""

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.lanes import i32, i64, times, u64
from torchopt.kernels.rules import rule


@rule
def draw(key: int, position: int) -> int:
    """The 64 bits at `position` of the SplitMix64 stream `key` (Steele, Lea and Flood, 2014)."""
    z = u64(key) + u64(position) * u64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@rule
def below(bits: int, count: int) -> int:
    """A whole number under `count`, from the low 32 bits."""
    return i64(((bits & u64(0xFFFFFFFF)) * u64(count)) >> u64(32))


@rule
def accepts(rise: float, bits: int) -> bool:
    """True with probability min(1, exp(-rise)), from the high 24 bits; false for NaN."""
    # The series cut short is below exp, so it settles most refusals.
    if not _uniform(bits) * ((1.0 + rise) + (rise * rise) * (0.5 + rise * (1 / 6))) < 1.0:
        return False
    return rise <= 0.0 or _uniform(bits) * _exp(rise) < 1.0


@rule
def accepts_without_branches(rise: float, bits: int) -> bool:
    """The same decision, for loops that are to be vectorised."""
    return (rise <= 0.0) | (_uniform(bits) * _exp(rise) < 1.0)


@rule
def _uniform(bits: int) -> float:
    return (float(i32(bits >> u64(40))) + 0.5) * 2.0**-24


@rule
def _exp(rise: float) -> float:
    """A library's `exp` differs between devices in its last bits; this only adds and multiplies."""
    x = rise * (1 / 32)
    power = 1 / 6 + times(x, 1 / 24 + times(x, 1 / 120 + times(x, 1 / 720)))
    power = 1.0 + times(x, 1.0 + times(x, 0.5 + times(x, power)))
    for _ in range(5):
        power *= power
    return power


def keyed_integers(seed: int, chains: range, count: int) -> Tensor:
    """`[chains, count]` uniform 63-bit integers; a row depends on its chain's number alone."""
    keys = draw(seed, np.arange(chains.start, chains.stop)[:, None])  # type: ignore[arg-type]
    bits = draw(keys, np.arange(count))  # type: ignore[arg-type]
    return torch.from_numpy(i64(bits >> u64(1)))
