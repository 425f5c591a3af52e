"""Random draws that depend on (seed, chain, step) alone, and the Metropolis test on them."""

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import f32, i32, i64, times, u64

UNIFORMS = 2**24  # the Metropolis test draws one of so many


@device_function
def draw(key: int, position: int) -> int:
    """Return the 64 bits at `position` of the SplitMix64 stream `key` (Steele et al., 2014)."""
    z = skipped(key, position)
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


@device_function
def skipped(key: int, count: int) -> int:
    """Return the stream `key` without its first `count` draws."""
    return u64(key) + u64(count) * u64(0x9E3779B97F4A7C15)


@device_function
def below(bits: int, count: int) -> int:
    """Return a whole number under `count`, from the low 32 bits."""
    return i64(((bits & u64(0xFFFFFFFF)) * u64(count)) >> u64(32))


@device_function
def accepts(rise: float, bits: int) -> bool:
    """Return true with probability min(1, exp(-rise)), from the high 24 bits; false for NaN."""
    # The series cut short is below exp, so it settles most refusals. The margin covers rounding.
    series = (f32(1) + rise) + (rise * rise) * (f32(0.5) + rise * f32(1 / 6))
    if not _uniform(bits) * series < f32(1.001 * UNIFORMS):
        return False
    return rise <= f32(0) or _uniform(bits) * _exp(f32(rise)) < f32(UNIFORMS)


@device_function
def accepts_without_branches(rise: float, bits: int) -> bool:
    """Decide as `accepts` does, in loops that are to be vectorised."""
    x = f32(rise)
    return (x <= f32(0)) | (_uniform(bits) * _exp(x) < f32(UNIFORMS))


@device_function
def _uniform(bits: int) -> float:
    return f32(i32(bits >> u64(40))) + f32(0.5)


@device_function
def _exp(rise: float) -> float:
    """Return exp(rise) by sums and products alone, so that all devices give the same bits.

    In float32, the chance of acceptance that it gives is within 4e-6 of the true one.
    """
    square = times(rise, rise)
    rest = (f32(1 / 32**2 / 2) + times(rise, f32(1 / 32**3 / 6))) + times(
        square, f32(1 / 32**4 / 24)
    )
    power = f32(1) + (times(rise, f32(1 / 32)) + times(square, rest))  # exp(rise / 32)
    for _ in range(5):
        power *= power
    return power


def keyed_integers(seed: int, chains: range, count: int) -> Tensor:
    """Return `[chains, count]` uniform 63-bit integers, each row from its chain's number alone."""
    keys = draw(seed, np.arange(chains.start, chains.stop)[:, None])  # type: ignore[arg-type]
    bits = draw(keys, np.arange(count))  # type: ignore[arg-type]
    return torch.from_numpy(i64(bits >> u64(1)))
