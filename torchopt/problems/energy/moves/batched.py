"""The built-in moves on the tensor engine: the code of `drawing`, with all chains at once.

Every per-chain number is a column `[chains, 1]`. Each option draws a move for every chain, and a
chain makes that of the option which it chose, so a step never waits for the device.
"""

import builtins
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from torchopt.annealing.steppers.tensor import Attempt, Memory, Move, Proposal
from torchopt.compiler import changes
from torchopt.kernels.functions import rebound
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.energy.moves import adaptation, drawing
from torchopt.problems.energy.moves.options import BOUNDED_SWAP, COPY, INSERT, SHUFFLE
from torchopt.problems.energy.moves.table import (
    ACTION,
    ENTRY_COUNT,
    FIRST_ENTRY,
    IS_WHOLE,
    SCATTERED,
    STEPS,
    MoveTable,
)

TALLIES = "tries", "accepted", "gains"


class Changes(NamedTuple):
    """A move of one kind for each chain, as `compiler.changes` describes one."""

    kind: int
    a: Tensor
    b: Tensor
    u: Any = None
    v: Any = None
    is_made: Tensor | None = None  # if None, by every chain


def _at(array: Tensor, index: Tensor) -> Tensor:
    return array[index] if array.ndim == 1 else array.gather(1, index)


def _only_if(condition: Tensor, move: Changes) -> Changes:
    return Changes(*move[:-1], condition if move.is_made is None else condition & move.is_made)


PRIMITIVES: dict[Any, Any] = {
    drawing.at: _at,
    drawing.bounds_of: lambda bounds, site: bounds[site].unbind(-1),
    drawing.whole: lambda value: value.long(),
    drawing.real: lambda value: value.double(),
    drawing.select: lambda condition, a, b: torch.where(condition, a, b),
    drawing.smaller: lambda a, b: a.clamp(max=b),
    drawing.larger: lambda a, b: a.clamp(min=b),
    drawing.only_if: _only_if,
    changes.set_one: lambda a, u: Changes(changes.ONE, a, a, u),
    changes.set_two: lambda a, u, b, v: Changes(changes.TWO, a, b, u, v, a != b),
    changes.swap: lambda state, a, b: Changes(changes.TWO, a, b, _at(state, b), _at(state, a)),
    changes.reversal: lambda a, b: Changes(changes.REVERSAL, a.minimum(b), a.maximum(b)),
    changes.rotation: lambda a, b, count: Changes(
        changes.ROTATION, a, b, count, None, (count > 0) & (count <= b - a)
    ),
}


@cache
def _batched(function: Any) -> Any:
    """Return a copy of a function of `drawing` that calls the primitives above."""
    if function in PRIMITIVES:
        return PRIMITIVES[function]
    copy = rebound(function, _batched)
    copy.__globals__["__builtins__"] = builtins  # PyTorch's C code imports through its caller's
    return copy


new_label, exchange, segment, step = map(
    _batched, (drawing.new_label, drawing.exchange, drawing.segment, drawing.step)
)


class Noise(NamedTuple):
    """The random numbers of one step."""

    uniforms: Tensor  # [6, chains, 1]: three for the move, then its entry, option and count
    keys: Tensor | None  # [chains, sites], whose order is that of a shuffle


class BatchedMoves(Proposal):
    """A table of moves as a proposal. All chains share one mix of the options."""

    def __init__(self, table: MoveTable, device: torch.device) -> None:
        self.table = table
        self.arrays = map_tensors(
            lambda part: part.to(device, None if part.is_floating_point() else torch.int64),
            table.arrays,
        )
        self._rows = table.arrays.options.tolist()
        self._first_shares = torch.from_numpy(table.shares).to(device)
        self._first_reach = torch.from_numpy(table.first_reach).to(device)
        self._counted = torch.from_numpy(table.counted).to(device)
        self._shuffles = any(row[ACTION] == SHUFFLE for row in self._rows)

    def count(self, states: Tensor) -> float:
        return self.table.count

    def new_memory(self, states: Tensor) -> Memory:
        memory = {}
        if len(self._rows) > 1:
            memory = {name: torch.zeros_like(self._first_shares) for name in TALLIES}
            memory["shares"] = self._first_shares.clone()
        if len(self._first_reach):
            memory["reach"] = self._first_reach.repeat(len(states), 1)
        return memory

    def draw(self, states: Tensor, generator: Generator) -> Noise:
        def uniforms(*shape: int) -> Tensor:
            return torch.rand(
                shape, generator=generator, device=generator.device, dtype=torch.float64
            )

        keys = uniforms(len(states), len(self.arrays.lookups)) if self._shuffles else None
        return Noise(uniforms(6, len(states), 1), keys)

    def move(self, states: Tensor, noise: Noise, memory: Memory) -> Move:
        old = states.reshape(len(states), -1)
        new, positions, uniforms = old.clone(), self._positions(old), noise.uniforms.unbind()
        chosen = self._chosen(noise, memory) if len(self._rows) > 1 else None
        for number, (row, option) in enumerate(zip(self._rows, self.table.options, strict=True)):
            settings, entry = (*row[: IS_WHOLE + 1], option.parameter), self._entry(row, noise)
            if row[ACTION] <= COPY:
                move = new_label(self.arrays, settings, entry, old, uniforms)
            elif row[ACTION] <= BOUNDED_SWAP:
                move = exchange(self.arrays, settings, entry, old, positions, uniforms)
            elif row[ACTION] <= INSERT:
                move = segment(self.arrays, settings, entry, old, positions, uniforms)
            elif row[ACTION] in STEPS:
                move = step(self.arrays, settings, entry, old, memory["reach"], uniforms)
            else:
                move = self._shuffle(entry, old, noise, int(option.entries[0, 2]))
            move = move if chosen is None else _only_if(chosen == number, move)
            if move.kind not in (changes.REVERSAL, changes.ROTATION):
                _write(new, move)
            elif row[SCATTERED] < 0:
                new = _rearranged(new, move)
            else:
                sites = self.arrays.lists[row[SCATTERED] :][: len(option.scattered)]
                new[:, sites] = _rearranged(new[:, sites], move)
        return Move(new.view_as(states))

    def learn(self, memory: Memory, attempt: Attempt) -> Tensor | None:
        if not memory:
            return None
        chosen = self._chosen(attempt.noise, memory)
        gains = (attempt.energies - attempt.before).abs().nan_to_num(0.0, 0.0) * attempt.accepted
        if "shares" in memory:
            made = chosen == torch.arange(len(self._rows), device=chosen.device)
            for name, amounts in zip(
                TALLIES, (made, made & (gains > 0)[:, None], made * gains[:, None]), strict=True
            ):
                memory[name].add_(amounts.sum(0))
        chances = self._counted[chosen]
        for number, row in enumerate(self._rows):
            if row[ACTION] in STEPS:
                chance = self._rescale(memory["reach"], row, attempt, chosen == number)
                chances = chance.where(chosen == number, chances)
        return (attempt.noise.uniforms[5] < chances)[:, 0]

    def review(self, memory: Memory, states: Tensor, energies: Tensor, source: Generator) -> None:
        if "shares" not in memory:
            return
        # A kernel's chain fades its tallies after about 256 moves, and these hold every chain's.
        tries, accepted, gains = (memory[name].mul_(adaptation.FADING**8) for name in TALLIES)
        merits = adaptation.merit(gains, tries, accepted.sum(), gains.sum(), tries.sum())
        first = self._first_shares
        weights = adaptation.step_weight(first, merits / (first @ merits), 1.0, 1.0)
        memory["shares"].copy_(weights / weights.sum())

    def _chosen(self, noise: Noise, memory: Memory) -> Tensor:
        """Return the number of each chain's option."""
        ends = memory.get("shares", self._first_shares).cumsum(0)[:-1]
        return (noise.uniforms[4] >= ends).sum(1, keepdim=True)

    def _entry(self, row: list[int], noise: Noise) -> tuple[Tensor, ...]:
        index = (noise.uniforms[3] * row[ENTRY_COUNT]).long()
        return self.arrays.entries[row[FIRST_ENTRY] :][index].unbind(-1)

    def _positions(self, states: Tensor) -> Tensor | None:
        """Return where each value is, if an option looks values up."""
        if not (count := self.table.position_count):
            return None
        lookups = self.arrays.lookups
        cells = torch.where(lookups < 0, count, lookups + states.long())
        sites = torch.arange(len(lookups), device=states.device).expand_as(cells)
        return cells.new_zeros(len(states), count + 1).scatter_(1, cells, sites)

    def _shuffle(
        self, entry: tuple[Tensor, ...], states: Tensor, noise: Noise, length: int
    ) -> Changes:
        assert noise.keys is not None
        sites = self.arrays.lists[entry[1] + torch.arange(length, device=states.device)]
        values = states.gather(1, sites.gather(1, noise.keys[:, :length].argsort(1)))
        return Changes(changes.LISTED, sites, sites, values)

    def _rescale(self, reach: Tensor, row: list[int], attempt: Attempt, is_tried: Tensor) -> Tensor:
        """Apply the success rule where an option was tried, and return its `uphill_chance`."""
        site, _, _, cell = self._entry(row, attempt.noise)
        span, old = self.arrays.bounds[site].diff()[..., 0], reach.gather(1, cell)
        moved = (attempt.accepted & (attempt.energies != attempt.before))[:, None]
        new = adaptation.SHRINKAGE * torch.where(moved, adaptation.GROWTH * old, old)
        least = adaptation.LEAST_WHOLE_REACH if row[IS_WHOLE] else adaptation.LEAST_REACH * span
        reach.scatter_(1, cell, new.minimum(span).clamp(min=least).where(is_tried, old))
        return adaptation.uphill_chance(old, span, row[IS_WHOLE])


def _write(states: Tensor, move: Changes) -> None:
    """Set the sites of a move to its values, in place."""
    for sites, values in (move.a, move.u), (move.b, move.v):
        if values is not None:
            values = values.to(states.dtype)
            if move.is_made is not None:
                values = values.where(move.is_made, states.gather(1, sites))
            states.scatter_(1, sites, values)


def _rearranged(states: Tensor, move: Changes) -> Tensor:
    """Return the states after a reversal or a rotation."""
    first = move.a
    last = move.b if move.is_made is None else move.b.where(move.is_made, first - 1)
    places = torch.arange(states.shape[1], device=states.device)
    if move.kind == changes.REVERSAL:
        sources = (first + last) - places
    else:
        sources = places + move.u
        sources = sources.where(sources <= last, sources - (last - first + 1))
    return states.gather(1, sources.where((places >= first) & (places <= last), places))
