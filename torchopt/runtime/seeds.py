"""Private random streams. Nothing in the package touches a global generator."""

import secrets
from numbers import Integral

import numpy as np
import torch

from torchopt.runtime.errors import InputError


def resolve_seed(seed: int | None) -> int:
    """Return the seed given, checked, or else a fresh one that is short enough to type."""
    if seed is None:
        return secrets.randbits(31)
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**64:
        raise InputError(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}")
    return int(seed)


def derive_seed(seed: int, *keys: int) -> int:
    """Return a 63-bit seed for the stream that `keys` name, independent of every other."""
    return int(np.random.SeedSequence(seed, spawn_key=keys).generate_state(1, np.uint64)[0]) >> 1


def generator(seed: int, *keys: int, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a PyTorch generator for the stream that `keys` name."""
    return torch.Generator(device).manual_seed(derive_seed(seed, *keys))
