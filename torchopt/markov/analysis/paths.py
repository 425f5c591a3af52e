"""Paths of a chain: their probabilities, and many simulated at once."""

from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.kernels.rules import kernel
from torchopt.kernels.threads import in_threads

DRAWS_AT_ONCE = 1 << 20


def log_transitions(graph: sparse.csr_array, paths: Tensor) -> Tensor:
    """The summed log probabilities of the steps of `paths`, `[..., length]`."""
    states = paths.cpu().numpy()
    origins, targets = states[..., :-1], states[..., 1:]
    steps = graph[origins.ravel(), targets.ravel()] if origins.size else np.empty(0)
    return torch.from_numpy(steps.reshape(origins.shape)).log().sum(-1).to(paths.device)


def draw_states(laws: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`[..., count]` states from each of `laws`."""
    cumulative = laws.cumsum(-1).contiguous()
    levels = (1 - _uniform((*laws.shape[:-1], count), generator)) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, levels)


def walk(graph: sparse.csr_array, starts: Tensor, steps: int, generator: torch.Generator) -> Tensor:
    """`[len(starts), steps + 1]` states, each found by bisection in its row's cumulative sums."""
    device = starts.device
    bounds, targets = (torch.from_numpy(a).to(device).long() for a in (graph.indptr, graph.indices))
    cumulative = torch.from_numpy(_row_sums(graph.indptr, graph.data)).to(device)
    follow = follow_in_tensors if starts.is_cuda else follow_in_threads
    paths = starts.new_empty(len(starts), steps + 1)
    paths[:, 0] = starts
    stretch = max(64, DRAWS_AT_ONCE // len(starts))
    for done in range(0, steps, stretch):
        levels = _uniform((len(starts), min(stretch, steps - done)), generator)
        follow(bounds, targets, cumulative, levels, paths, done)
    return paths


def _uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)


def follow_in_tensors(
    bounds: Tensor, targets: Tensor, cumulative: Tensor, levels: Tensor, paths: Tensor, done: int
) -> None:
    halvings = int(bounds.diff().max() - 1).bit_length()
    for step, level in enumerate(levels.T, done):
        low, high = bounds[paths[:, step]], bounds[paths[:, step] + 1] - 1
        for _ in range(halvings):
            middle = (low + high) // 2
            beyond = (cumulative[middle] <= level) & (low < high)
            low, high = torch.where(beyond, middle + 1, low), torch.where(beyond, high, middle)
        paths[:, step + 1] = targets[low]


def follow_in_threads(
    bounds: Tensor, targets: Tensor, cumulative: Tensor, levels: Tensor, paths: Tensor, done: int
) -> None:
    table = bounds.numpy(), targets.numpy(), cumulative.numpy()
    in_threads(partial(_follow, *table, levels.numpy(), paths.numpy(), done))


@kernel
def _follow(
    bounds: np.ndarray,
    targets: np.ndarray,
    cumulative: np.ndarray,
    levels: np.ndarray,
    paths: np.ndarray,
    done: int,
    thread: int,
    threads: int,
) -> None:
    for path in range(len(paths) * thread // threads, len(paths) * (thread + 1) // threads):
        state = paths[path, done]
        for step, level in enumerate(levels[path]):
            entry, choices = bounds[state], bounds[state + 1] - bounds[state]
            while choices > 1:  # with no branch on the draw, which no processor could predict
                half = choices >> 1
                entry += half * (cumulative[entry + half - 1] <= level)
                choices -= half
            state = paths[path, done + step + 1] = targets[entry]


@kernel
def _row_sums(bounds: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    cumulative = probabilities.copy()
    for state in range(len(bounds) - 1):
        for entry in range(bounds[state] + 1, bounds[state + 1]):
            cumulative[entry] += cumulative[entry - 1]
    return cumulative
