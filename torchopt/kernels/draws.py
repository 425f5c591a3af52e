"""Random draws that depend on (seed, chain, step) alone, and the Metropolis test on them."""

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.lanes import f32, i32, i64, times, u32, u64
from torchopt.kernels.rules import rule

LOG2_E = 1.4426950408889634


@rule
def draw(key: int, position: int) -> int:
    """The 64 bits at `position` of the SplitMix64 stream `key` (Steele, Lea and Flood, 2014)."""
    z = skipped(key, position)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@rule
def skipped(key: int, count: int) -> int:
    """The stream `key` without its first `count` draws."""
    return u64(key) + u64(count) * u64(0x9E3779B97F4A7C15)


@rule
def below(bits: int, count: int) -> int:
    """A whole number under `count`, from the low 32 bits."""
    return i64(((bits & u64(0xFFFFFFFF)) * u64(count)) >> u64(32))


@rule
def accepts(rise: float, bits: int) -> bool:
    """True with probability min(1, exp(-rise)), from the high 24 bits; false for NaN."""
    x, uniform = f32(rise), f32(i32(bits >> u64(40))) + f32(0.5)
    # The series cut short is below exp, so it settles most refusals. The margin covers rounding.
    series = (f32(1) + x) + (x * x) * (f32(0.5) + x * f32(1 / 6))
    if not uniform * series < f32(1.001 * 2**24):
        return False
    return x <= f32(0) or accepts_without_branches(x, bits)


@rule
def accepts_without_branches(rise: float, bits: int) -> bool:
    """The same decision, for loops that are to be vectorised.

    A library's `exp` differs between devices in its last bits, so this has its own: a shift for the
    whole powers of two, and a polynomial for the rest that is within 2e-7 of the truth.
    """
    power = times(f32(rise), f32(LOG2_E))
    power = power if power < f32(31) else f32(31)
    power = power if power > f32(0) else f32(0)
    whole = i32(power)
    x = power - f32(whole)
    rest = f32(-0.0552973571) + times(x, f32(0.00920579679) + times(x, f32(-0.000944903053)))
    rest = f32(1) + times(x, f32(-0.693143721) + times(x, f32(0.240180143) + times(x, rest)))
    return u32(bits >> u64(34) & u64(2**30 - 64) | u64(32)) < u32(i32(rest * f32(2**30)) >> whole)


def keyed_integers(seed: int, chains: range, count: int) -> Tensor:
    """`[chains, count]` uniform 63-bit integers; a row depends on its chain's number alone."""
    keys = draw(seed, np.arange(chains.start, chains.stop)[:, None])  # type: ignore[arg-type]
    bits = draw(keys, np.arange(count))  # type: ignore[arg-type]
    return torch.from_numpy(i64(bits >> u64(1)))
