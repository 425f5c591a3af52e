"""The ready-made proposals as rules. They edit `new` and list in `log` the sites that they change.

Exact moves have the laws of their twins in `proposals`. The others sweep the sites in turn and
seldom propose the state itself, which searches faster.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from torchopt.compiler.programs import NotCompilableError, Position, Work
from torchopt.compiler.tables import label
from torchopt.kernels.draws import accepts, below, draw
from torchopt.kernels.lanes import Array, f64, i64, times, u32, u64
from torchopt.kernels.rules import method, routine, rule
from torchopt.problems.energy.proposals import Flip, Insert, Mix, Relabel, Reversal, Shuffle, Swap

RELABEL, FLIP_BIT, FLIP_SPIN, SWAP, INSERT, REVERSAL, SHUFFLE = range(7)
REST_ONE_IN = 16  # flips made in turn would cycle on a plateau, if none were ever left out
_REARRANGEMENTS = {Swap: SWAP, Insert: INSERT, Reversal: REVERSAL, Shuffle: SHUFFLE}


class MoveTable:
    """A ready-made proposal for states of some shape, as the data that `Edits` reads."""

    def __init__(self, proposal: Any, shape: tuple[int, ...]) -> None:
        proposal = getattr(proposal, "source", proposal)
        is_mix = type(proposal) is Mix
        parts = proposal.proposals if is_mix else (proposal,)
        self.shares: tuple[float, ...] = proposal.shares if is_mix else (1.0,)
        self.sites = int(np.prod(shape))
        self._kinds: list[tuple[int, ...]] = []
        self._labels = np.zeros((len(parts), self.sites), np.int32)
        for part, labels in zip(parts, self._labels, strict=True):
            if type(part) in _REARRANGEMENTS:
                lines = part._lines(np.arange(self.sites).reshape(shape))
                steps = np.unique(np.diff(lines))
                if len(steps) > 1 or (part.dim is None and steps.max(initial=1) > 1):
                    raise NotCompilableError("its positions are scattered")
                first, count, length, stride = (
                    int(lines.min()),
                    lines.size,
                    lines.shape[1],
                    int(steps.max(initial=1)),
                )
                self._kinds.append((_REARRANGEMENTS[type(part)], first, count, length, stride))
            elif type(part) in (Flip, Relabel):
                move = RELABEL if type(part) is Relabel else FLIP_SPIN if part.spins else FLIP_BIT
                self._kinds.append((move, 0, 0, 0, 0))
                labels[:] = getattr(part, "categories", 2)
            else:
                raise NotCompilableError("its proposal is not a ready-made one")

    @property
    def relabels(self) -> bool:
        """Then states hold whole numbers, whatever their dtype."""
        return bool(self._labels.any())

    @property
    def values(self) -> Array:
        """Those that a site can hold, if each move changes one site; otherwise none."""
        moves = {kind[0] for kind in self._kinds}
        if max(moves) >= SWAP:
            return np.zeros(0, np.int64)
        return np.array([-1, 1]) if FLIP_SPIN in moves else np.arange(self._labels.max())

    def edits(self, evaluator: Any, exact: bool) -> "Edits":
        labels = torch.from_numpy(self._labels)
        moves = [kind[0] for kind in self._kinds]
        kind = Relabels if max(moves) < SWAP else Rearranges if min(moves) >= SWAP else MixedEdits
        can_screen = moves == moves[:1] and kind is Relabels and hasattr(evaluator, "tables")
        return (ScreenedEdits if can_screen else Edits)(
            kind(torch.tensor(self._kinds, device="cpu"), labels, exact), evaluator
        )


class MixedEdits(NamedTuple):
    """A row of `kinds` is the move, and the `first`, `count`, `length` and `stride` of its lines.

    For a relabelling, the same row of `labels` has each site's number of them.
    """

    kinds: Array
    labels: Array
    exact: bool

    def edit(self, work: Work, kind: int, site: int, bits: int) -> int:
        if self.kinds[u64(kind), 0] < SWAP:
            return _relabel(self, work[0], work[3], kind, site, bits)
        return _rearrange(self.kinds, work[0], work[1], work[3], kind, bits)


class Relabels(MixedEdits):
    def edit(self, work: Work, kind: int, site: int, bits: int) -> int:
        return _relabel(self, work[0], work[3], kind, site, bits)


class Rearranges(MixedEdits):
    def edit(self, work: Work, kind: int, site: int, bits: int) -> int:
        return _rearrange(self.kinds, work[0], work[1], work[3], kind, bits)


class Edits(NamedTuple):
    moves: Any
    evaluator: Any  # with the methods `recompute`, `update` and `prepare_next`

    def refresh(self, work: Work) -> None:
        recompute(self.evaluator, work)
        _conclude_all(work[1], work[0], work[2])

    def attempt(self, work: Work, kind: int, site: int, bits: int) -> int:
        count = edit(self.moves, work, kind, site, bits)
        return update(self.evaluator, work, count) if count else 0

    def skip_refused(self, work: Work, weights: Array, rises: Array, now: Position) -> int:
        return now[1]

    def conclude(self, work: Work, count: int, is_accepted: bool) -> None:
        new, old, marks, log = work[0], work[1], work[2], work[3]
        if is_accepted:
            prepare_next(self.evaluator, work)
            new, old = old, new
        if count < 0:
            _conclude_all(new, old, marks)
        for entry in range(count):
            cell = u32(log[u64(entry)])
            new[cell], marks[cell] = old[cell], 0


class ScreenedEdits(Edits):
    def skip_refused(self, work: Work, weights: Array, rises: Array, now: Position) -> int:
        """Where tables give a move's whole effect, a short loop decides it without making it."""
        key, step, stop, site, beta = now
        moves, new, table, starts = self.moves, work[0], work[4], self.evaluator.output_tables
        move, labels = moves.kinds[0, 0], moves.labels[0]
        while step < stop and self.evaluator.is_tabled and not moves.exact:
            bits, value = draw(key, step), i64(new[u64(site)])
            other = _other_value(move, labels[u64(site)], value, bits, False)
            before, after = site + label(value) * len(labels), site + label(other) * len(labels)
            rise = f64(table[u64(starts[0] + after)] - table[u64(starts[0] + before)])
            recorded, rise = rise, times(weights[0], rise)
            for k in range(1, len(starts)):
                change = table[u64(starts[k] + after)] - table[u64(starts[k] + before)]
                rise += times(weights[k], f64(change))
                recorded = math.inf if change > 0 else recorded
            rises[u64(step & (len(rises) - 1))] = recorded
            if accepts(rise * beta, bits):
                break
            step, site = step + 1, site + 1 if site + 1 < len(labels) else 0
        return step


@method
def edit(moves: Any, work: Work, kind: int, site: int, bits: int) -> int:
    return moves.edit(work, kind, site, bits)


@method
def recompute(evaluator: Any, work: Work) -> None:
    evaluator.recompute(work)


@method
def update(evaluator: Any, work: Work, count: int) -> int:
    """Follow a change to the sites `log[:count]`, and return as `attempt` does."""
    return evaluator.update(work, count)


@method
def prepare_next(evaluator: Any, work: Work) -> None:
    """Learn of an accepted move, while `old` still holds the state before it."""
    evaluator.prepare_next(work)


@routine
def _conclude_all(target: Array, source: Array, marks: Array) -> None:
    for cell in range(len(target)):
        target[cell] = source[cell]
    for cell in range(len(marks)):
        marks[cell] = 0


@rule
def _relabel(moves: MixedEdits, new: Array, log: Array, kind: int, site: int, bits: int) -> int:
    move, labels = moves.kinds[u64(kind), 0], moves.labels[u64(kind)]
    if moves.exact:
        site = below(draw(bits, 0), len(labels) + (move != RELABEL))
        if site == len(labels):
            return 0
    value = i64(new[u64(site)])
    other = _other_value(move, labels[u64(site)], value, bits, moves.exact)
    new[u64(site)], log[0] = other, site
    return i64(other != value)


@rule
def _other_value(move: int, labels: int, value: int, bits: int, exact: bool) -> int:
    if labels > 2 or (exact and move == RELABEL):
        other = below(bits, labels - (not exact))
        return other + ((other >= value) & (not exact))
    rests = (labels < 2) | ((bits >> u64(32)) % u64(REST_ONE_IN) == 0) & (not exact)
    return value if rests else (move != FLIP_SPIN) - value


@rule
def _rearrange(kinds: Array, new: Array, old: Array, log: Array, kind: int, bits: int) -> int:
    move, start, count = kinds[u64(kind), 0], kinds[u64(kind), 1], kinds[u64(kind), 2]
    length, stride = kinds[u64(kind), 3], kinds[u64(kind), 4]
    bits = draw(bits, 0)
    a, b = below(bits >> u64(32), count), below(bits, length)
    if count > length:
        flat, a = a, a // stride % length
        start += flat - a * stride
    if move == SWAP:
        a, b = start + a * stride, start + b * stride
        new[u64(a)], new[u64(b)], log[0], log[1] = old[u64(b)], old[u64(a)], a, b
        return 2 if old[u64(a)] != old[u64(b)] else 0
    first, last = (i64(0), length - 1) if move == SHUFFLE else (min(a, b), max(a, b))
    first, last = start + first * stride, start + last * stride
    if move == REVERSAL:
        for site in range(first, last + 1, stride):
            new[u64(site)] = old[u64(first + last - site)]
    elif move == INSERT:
        a, b, towards = start + a * stride, start + b * stride, stride if a < b else -stride
        for site in range(a, b, towards):
            new[u64(site)] = old[u64(site + towards)]
        new[u64(b)] = old[u64(a)]
    else:
        for place in range(1, length):
            a, b = first + place * stride, first + below(draw(bits, place), place + 1) * stride
            new[u64(a)], new[u64(b)] = new[u64(b)], new[u64(a)]
    changes = 0
    for site in range(first, last + 1, stride):
        log[u64(changes)] = site
        changes += new[u64(site)] != old[u64(site)]
    return changes
