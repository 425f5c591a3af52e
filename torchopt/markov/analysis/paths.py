"""These functions give the probabilities of a chain's paths, and simulate many at once."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchopt.kernels.jit import device_function, kernel
from torchopt.kernels.lanes import Array, i64, u64
from torchopt.kernels.launch import here_or_on_cpu, launch

DRAWS_AT_ONCE = 1 << 20


def log_transitions(graph: sparse.csr_array, paths: Tensor) -> Tensor:
    """Return the summed log probabilities of the steps of `paths`, which is `[..., length]`."""
    states = paths.cpu().numpy()
    origins, targets = states[..., :-1], states[..., 1:]
    steps = graph[origins.ravel(), targets.ravel()] if origins.size else np.empty(0)
    return torch.from_numpy(steps.reshape(origins.shape)).log().sum(-1).to(paths.device)


def draw_states(laws: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw `count` states from each of `laws`, as `[..., count]`."""
    cumulative = laws.cumsum(-1).contiguous()
    levels = (1 - _uniform((*laws.shape[:-1], count), generator)) * cumulative[..., -1:]
    return torch.searchsorted(cumulative, levels)


def walk(graph: sparse.csr_array, starts: Tensor, steps: int, generator: torch.Generator) -> Tensor:
    """Simulate a path from each start. A step is a bisection in its row's cumulative sums."""
    sums = _row_sums(graph.indptr, graph.data)
    tables = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), sums

    def run(device: torch.device) -> Tensor:
        bounds, targets, cumulative = (torch.from_numpy(table).to(device) for table in tables)
        paths = bounds.new_empty(len(starts), steps + 1)
        paths[:, 0] = starts.to(device)
        stretch = max(64, DRAWS_AT_ONCE // len(starts))
        for done in range(0, steps, stretch):
            levels = _uniform((len(starts), min(stretch, steps - done)), generator).to(device)
            launch(
                _follow, _Simulation(bounds, targets, cumulative, levels, done), paths, serial=True
            )
        return paths

    return here_or_on_cpu(run, starts.device)


def _uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)


class _Simulation(NamedTuple):
    bounds: Array  # of each state's row in the next two
    targets: Array
    cumulative: Array
    levels: Array  # [paths, steps]: uniform draws
    done: int


@device_function
def _follow(job: _Simulation, path: Array, index: int, worker: int) -> None:
    state = path[job.done]
    for step in range(job.levels.shape[1]):
        entry, level = job.bounds[u64(state)], job.levels[index, step]
        choices = job.bounds[u64(state + 1)] - entry
        while choices > 1:  # with no branch on the draw, which no processor could predict
            half = choices >> 1
            entry += half * i64(job.cumulative[u64(entry + half - 1)] <= level)
            choices -= half
        state = path[u64(job.done + step + 1)] = job.targets[u64(entry)]


@kernel
def _row_sums(bounds: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    cumulative = probabilities.copy()
    for state in range(len(bounds) - 1):
        for entry in range(bounds[state] + 1, bounds[state + 1]):
            cumulative[entry] += cumulative[entry - 1]
    return cumulative
