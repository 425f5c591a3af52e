"""Random starting bits, drawn on the device that will use them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.kernels.draws import draw
from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i32, lane, lanes, u64
from torchopt.kernels.launch import launch

# The bits of each byte, as the bytes of a word.
OCTETS = torch.from_numpy(np.unpackbits(np.arange(256, dtype="u1"), bitorder="little").view("i8"))


def random_words(seed: int, chains: range, count: int, device: torch.device) -> Tensor:
    """Return `[chains, count]` random int32s. A row depends only on the seed and its chain."""
    words = torch.empty(len(chains), count, dtype=torch.int32, device=device)
    launch(_draw_words, RandomWords(seed, chains.start), words)
    return words


def random_bits(seed: int, chains: range, size: int, device: torch.device) -> Tensor:
    """Return `[chains, size]` random bits, as int8."""
    return unpacked(random_words(seed, chains, -(-size // 32), device))[:, :size]


def unpacked(words: Tensor) -> Tensor:
    """Return the bits of each row of words as int8, the lowest first."""
    octets = words.contiguous().view(torch.uint8)
    return OCTETS.to(words.device)[octets.int()].view(torch.int8)


class RandomWords(NamedTuple):
    seed: int
    first_chain: int


@device_function
def _draw_words(job: RandomWords, words: Array, chain: int, worker: int) -> None:
    key = draw(job.seed, job.first_chain + chain)
    for k in range(lane(), len(words), lanes()):
        words[u64(k)] = i32(draw(key, k) >> u64(1))
