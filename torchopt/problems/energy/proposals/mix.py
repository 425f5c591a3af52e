"""Several kinds of move, with shares that adapt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.annealing.engines.tensor import Attempt, Memory, Move
from torchopt.problems.energy.proposals.base import ReadyMade
from torchopt.problems.energy.proposals.rearrangements import Rearrangement
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.errors import InputError

LEAST_SHARE = 0.25  # of its first share, which a move in a `Mix` keeps however it fares
FADING = 0.99  # of what it has achieved, at each review


class Mix(ReadyMade):
    """Each step takes one of several proposals, more often those whose moves are being accepted.

    `weights` give their first shares, which are otherwise equal. Exact sampling keeps to those.
    """

    def __init__(self, *proposals: Any, weights: Sequence[float] | None = None) -> None:
        is_listed = len(proposals) == 1 and isinstance(proposals[0], list | tuple)
        self.proposals = tuple(proposals[0] if is_listed else proposals)
        if not self.proposals or not all(
            isinstance(part, ReadyMade) and not isinstance(part, Mix) for part in self.proposals
        ):
            raise InputError("Mix takes ready-made proposals, as in Mix(Swap(), Insert())")
        shares = as_numbers("weights", [1] * len(self.proposals) if weights is None else weights)
        if shares.shape != (len(self.proposals),):
            raise InputError(
                f"Mix needs one weight for each of its {len(self.proposals)} proposals"
            )
        refuse_entries("weights", shares, ~(np.isfinite(shares) & (shares > 0)), "more than 0")
        self.shares = tuple((shares / shares.sum()).tolist())

    def count(self, states: Tensor) -> float:
        return max(part.count(states) for part in self.proposals)

    def new_memory(self, states: Tensor) -> Memory:
        memory = {
            f"{number} {name}": value
            for number, part in enumerate(self.proposals)
            for name, value in part.new_memory(states).items()
        }
        first = torch.tensor(self.shares, dtype=torch.float64, device=states.device)
        tallies = {name: torch.ones_like(first) for name in ("gains", "tries")}
        energies = first.new_zeros(len(states))
        return memory | tallies | {"first": first, "shares": first.clone(), "energies": energies}

    def draw(self, states: Tensor, generator: Generator) -> tuple[Tensor, list[Any]]:
        uniform = torch.rand(len(states), generator=generator, device=generator.device)
        return uniform, [part.draw(states, generator) for part in self.proposals]

    def move(self, states: Tensor, noise: tuple[Tensor, list[Any]], memory: Memory) -> Move:
        chosen, moved = self._chosen(noise, memory).view(-1, *[1] * (states.ndim - 1)), states
        for number, (part, drawn) in enumerate(zip(self.proposals, noise[1], strict=True)):
            own = {"labels": memory[key]} if (key := f"{number} labels") in memory else {}
            moved = part.move(states, drawn, own).states.where(chosen == number, moved)
        return Move(moved)

    def learn(self, memory: Memory, attempt: Attempt) -> None:
        chosen, earlier = self._chosen(attempt.noise, memory), memory["energies"]
        gains = (attempt.accepted & (attempt.energies != earlier)).double()
        memory["gains"].index_add_(0, chosen, gains)
        memory["tries"].index_add_(0, chosen, torch.ones_like(gains))
        earlier.copy_(attempt.energies.where(attempt.accepted, earlier))

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        earned = (
            memory["first"]
            * (memory["gains"].mul_(FADING) + 1)
            / (memory["tries"].mul_(FADING) + 1)
        )
        memory["shares"].copy_((earned / earned.sum()).lerp(memory["first"], LEAST_SHARE))

    def check(self, states: Tensor, examples: Tensor) -> None:
        relabels = [part for part in self.proposals if not isinstance(part, Rearrangement)]
        for part in self.proposals:
            # Beside a relabelling, states that start as permutations do not stay so.
            part.check(states, examples * 0 - 1 if relabels else examples)
        if len(relabels) < len(self.proposals) and any(
            len(set(np.ravel(getattr(part, "categories", 2)))) > 1 for part in relabels
        ):
            raise InputError("entries with different numbers of labels cannot change places")

    def _chosen(self, noise: Any, memory: Memory) -> Tensor:
        return (noise[0][:, None] >= memory["shares"].cumsum(0)[:-1]).sum(1)

    def __repr__(self) -> str:
        return f"Mix({', '.join(map(repr, self.proposals))})"
