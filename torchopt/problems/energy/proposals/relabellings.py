"""Moves that give one entry another value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Memory, Move
from torchopt.problems.energy.proposals.base import (
    ReadyMade,
    flat,
    integers,
    label_counts,
    state_size,
)
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Flip(ReadyMade):
    """Flip one of the n bits, or none: n + 1 equally likely moves. With `spins`, they are ±1."""

    spins: bool = False

    def draw(self, states: Tensor, generator: Generator) -> Tensor:
        return integers(0, state_size(states) + 1, (len(states), 1), generator)

    def move(self, states: Tensor, noise: Tensor, memory: Memory) -> Move:
        entries, site = flat(states), noise.clamp(max=state_size(states) - 1)
        old = entries.gather(1, site)
        new = -old if self.spins else (old == 0).to(old.dtype)
        return Move(entries.scatter(1, site, new.where(site == noise, old)).view_as(states))

    def check(self, states: Tensor, examples: Tensor) -> None:
        values = states.double()
        if self.spins:
            _refuse(states, values.abs() != 1, "spins must be -1 or 1")
        else:
            _refuse(states, values != values.bool(), "bits must be 0 or 1 (or pass spins=True)")


@dataclass(frozen=True)
class Relabel(ReadyMade):
    """Give one entry a uniform label from `range(categories)`, which may be the one it has.

    `categories` is one number, or one for each entry.
    """

    categories: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", label_counts(self.categories))

    def count(self, states: Tensor) -> float:
        return state_size(states) * max(float(np.mean(self.categories)) - 1, 1)

    def new_memory(self, states: Tensor) -> Memory:
        is_one = isinstance(self.categories, int)
        return {} if is_one else {"labels": torch.tensor(self.categories, device=states.device)}

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        high = self.categories if isinstance(self.categories, int) else 2**62
        site = integers(0, state_size(states), (len(states), 1), generator)
        return site, integers(0, high, site.shape, generator)

    def move(self, states: Tensor, noise: tuple[Tensor, Tensor], memory: Memory) -> Move:
        site, label = noise
        label = label % memory["labels"][site] if "labels" in memory else label
        return Move(flat(states).scatter(1, site, label.to(states.dtype)).view_as(states))

    def check(self, states: Tensor, examples: Tensor) -> None:
        counts, values = torch.tensor(self.categories, device=states.device), flat(states).double()
        if counts.ndim and len(counts) != state_size(states):
            raise InputError(f"{len(counts)} numbers of labels, but {state_size(states)} entries")
        most = int(counts.max())
        wrong = (values != values.round()) | (values < 0) | (values >= counts)
        last = "one less than the entry's number of labels" if counts.ndim else most - 1
        _refuse(flat(states), wrong, f"labels must be whole numbers from 0 to {last}")
        if int(torch.tensor(most - 1, device="cpu").to(states.dtype)) != most - 1:
            raise InputError(f"{states.dtype} cannot hold {most} labels")


def _refuse(states: Tensor, wrong: Tensor, expected: str) -> None:
    if wrong.any():
        raise InputError(f"{expected}, but a state holds {states[wrong][0].item()}")
