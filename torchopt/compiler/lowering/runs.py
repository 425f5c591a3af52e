"""Lay a group's terms out as data, in the order of a loop, and emit the code that reads them.

A *run* is the terms of one pass through an inner loop: those of a line, or all that read a cell.
A leaf whose entries advance evenly along every run is computed from the loop's index, so that the
compiler can vectorise the loop. Any other leaf is listed in a record for each term.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from torchopt.compiler import ops
from torchopt.compiler.expressions import Array, Expression
from torchopt.compiler.loops import SHORT, Buffer, Code, Scalar, call, pick, scalar
from torchopt.compiler.lowering.pools import Data, Pool, fits_int32
from torchopt.compiler.ops import Op, Type

LEAST_EVEN_RUN = 6  # the mean length of the runs, below which every leaf is listed
MOST_LITERAL_STEP = 4  # as between points in space; only a step in the code is vectorised
FACTORS = Buffer("work", "factors", Type.INT)

# LLVM turns a maximum of integers into a branch, which here is seldom predicted, if it sees one.
_WITHOUT_BRANCHES = {
    ops.MAX: Op("pick(opaque({0}) > {1}, {0}, {1})"),
    ops.MIN: Op("pick(opaque({0}) < {1}, {0}, {1})"),
}

INLINE_EXP = Op("inline_exp({0})", result=Type.REAL)

Reader = Callable[[Scalar], Scalar]  # gives the value of a cell


class Even(NamedTuple):
    """Describes a leaf whose entry is `origin + offset + step * index` along every run.

    The origin is at `place` in the run's record. A point's coordinates share it, which lets the
    compiler read whole points at once.
    """

    place: int
    step: int
    offset: int = 0


class Pass(NamedTuple):
    """One pass through a run: the blocks around its loop, its record, and its range of terms."""

    before: list[Any]
    after: list[Any]
    head: Scalar
    start: Scalar
    stop: Scalar


class Runs:
    """The elements of `whole`, in runs that begin at `starts`, which ends with their number."""

    def __init__(self, data: Data, whole: Expression, starts: Array) -> None:
        self.data, self.whole, self.count = data, whole, int(starts[-1])
        lengths = np.diff(starts)
        self.mean_length = self.count / max(len(lengths), 1)
        self.is_one_each = bool((lengths == 1).all())
        self.even: dict[Expression, Even] = {}
        self.listed: dict[Expression, tuple[Pool, int]] = {}  # with its place in a term's record
        heads, columns = [starts], {data.ints: list[Array](), data.reals: list[Array]()}
        is_long = self.count >= LEAST_EVEN_RUN * max(int(np.count_nonzero(lengths)), 1)
        for leaf in whole.columns():
            pool = data.pool_for(leaf.entries)
            if is_long and pool is data.ints and (found := _even(leaf.entries, starts)):
                self.even[leaf] = _placed(*found, heads)
            else:
                self.listed[leaf] = pool, len(columns[pool])
                columns[pool].append(leaf.entries)
        self.heads, self.head_width = data.ints.add(np.stack(heads, 1)), len(heads)
        self.records = {
            pool: (pool.add(np.stack(parts, 1)), len(parts))
            for pool, parts in columns.items()
            if parts
        }

    @property
    def can_be_vectorised(self) -> bool:
        """Whether the runs are long and every cell that they read is found from the index."""
        is_regular = not any(leaf.op is ops.CELL for leaf in self.listed)
        return is_regular and self.mean_length >= LEAST_EVEN_RUN

    @contextmanager
    def each(
        self,
        code: Code,
        run: Any,
        *,
        is_shared: bool = True,
        is_hot: bool = True,
        within: tuple[Scalar, Scalar] | None = None,
    ) -> Iterator["Term"]:
        """Loop over the terms of a run, or over those of its terms that are `within` a range."""
        run, ints = scalar(run), self.data.ints.buffer
        if self.is_one_each:
            with code.when(None) if not is_shared else code.in_one_lane():
                yield Term(self, code, Pass(code.block, [], run, run, run), run)
            return
        head = code.let(code.field(self.heads) + run * self.head_width)
        start, stop = within or (code.let(ints[head]), code.let(ints[head + self.head_width]))
        step = 1 if is_hot and self.can_be_vectorised else SHORT
        current = Pass(code.block, [], head, start, stop)
        with code.loop(start, stop, step, is_shared) as index:
            yield Term(self, code, current, index)
        code.block.extend(current.after)


class CutRuns(Runs):
    """Runs that are cut into `pieces`, along each of which more of the leaves advance evenly."""

    def __init__(self, data: Data, whole: Expression, starts: Array, pieces: Array) -> None:
        super().__init__(data, whole, pieces)
        self.first_pieces = data.ints.add(np.searchsorted(pieces, starts))

    @contextmanager
    def each(self, code: Code, run: Any, **options: Any) -> Iterator["Term"]:
        """Loop over the pieces of a run, and over the terms of each."""
        ints, place = self.data.ints.buffer, code.let(code.field(self.first_pieces) + run)
        with (
            code.loop(code.let(ints[place]), code.let(ints[place + 1]), SHORT) as piece,
            super().each(code, piece, **options) as term,
        ):
            yield term


class Term:
    """Emits the values of the term at `index`. What all of its run shares goes before the loop."""

    def __init__(self, runs: Runs, code: Code, current: Pass, index: Scalar) -> None:
        self.runs, self.code, self.index, self._pass = runs, code, index, current
        self._known: dict[tuple[Any, ...], Scalar] = {}
        self._records: dict[Pool, Scalar] = {}
        self._reads_cells: set[Expression] = set()
        self._varies: set[Expression] = set(runs.listed)
        self._varies.update(leaf for leaf, even in runs.even.items() if even.step)
        for node in runs.whole.nodes():
            if node.op in (ops.CELL, ops.CELL_AT) or self._reads_cells.intersection(node.operands):
                self._reads_cells.add(node)
            if self._varies.intersection(node.operands):
                self._varies.add(node)

    def stays_put(self, leaf: Expression) -> bool:
        """Return whether a leaf has one entry for the whole run."""
        return leaf in self.runs.even and leaf not in self._varies

    def before_run(self) -> AbstractContextManager[Any]:
        """Put the block before the loop."""
        return self.code.within(self._pass.before)

    def after_run(self) -> AbstractContextManager[Any]:
        """Put the block after the loop."""
        return self.code.within(self._pass.after)

    def skip_run(self, condition: Scalar) -> None:
        """Leave out the whole run if a condition, which is known before the loop, holds."""
        with self.before_run():
            self.code.set(self._pass.stop, pick(condition, self._pass.start, self._pass.stop))

    @property
    def is_vectorised(self) -> bool:
        """Whether the loop runs on a CPU, and reads its cells in a way that can be vectorised."""
        return self.code.lanes == 1 and self.runs.can_be_vectorised

    def define(self, leaf: Expression, read: Reader, value: Scalar) -> None:
        """Give a leaf a value that is at hand, so that `read` is not asked for it."""
        self._known[leaf, read] = value.to(type_of(leaf))

    def entry(self, leaf: Expression) -> Scalar:
        """Return a leaf's entry: the number of a cell, or a constant."""
        if (leaf,) not in self._known:
            self._known[leaf,] = self._entry(leaf)
        return self._known[leaf,]

    def value(self, node: Expression, read: Reader) -> Scalar:
        """Return the value of an expression, where `read` gives the values of cells."""
        if node.op is ops.CONSTANT:
            return self.entry(node).to(type_of(node))
        key = node, read if node in self._reads_cells else None
        if key not in self._known:
            self._known[key] = self._let(node, self._computed(node, read))
        return self._known[key]

    def _computed(self, node: Expression, read: Reader) -> Scalar:
        operands = [self.value(operand, read) for operand in node.operands]
        if node.op in (ops.CELL, ops.CELL_AT):
            return read(operands[0] if operands else self.entry(node)).to(type_of(node))
        if node.op is ops.FACTOR:
            return FACTORS[operands[0]]
        if node.op in _WITHOUT_BRANCHES and not (node.is_real or self.runs.can_be_vectorised):
            return call(_WITHOUT_BRANCHES[node.op], *operands)
        if node.op is ops.FUNCTIONS["exp"] and self.is_vectorised:
            return call(INLINE_EXP, *operands)
        if node.table is None:
            return call(node.op, *operands)
        pool = self.runs.data.pool_for(node.table)
        value = pool.buffer[self.code.field(pool.add_once(node.table)) + operands[0]]
        return (
            call(ops.TO_REAL, value) if node.table.dtype == np.float32 else value.to(type_of(node))
        )

    def _entry(self, leaf: Expression) -> Scalar:
        runs, code = self.runs, self.code
        if leaf in runs.even:
            place, step, offset = runs.even[leaf]
            first = code.let(runs.data.ints.buffer[self._pass.head + place], self._pass.before)
            stride = step if abs(step) <= MOST_LITERAL_STEP else code.field(step)
            return code.let(first + self.index * stride + offset) if step else first
        if leaf in runs.listed:
            pool, place = runs.listed[leaf]
            if pool not in self._records:
                start, width = runs.records[pool]
                self._records[pool] = code.let(code.field(start) + self.index * width)
            return code.let(pool.buffer[self._records[pool] + place])
        value = leaf.entries.item()
        return scalar(value) if leaf.is_literal else code.field(value, type_of(leaf))

    def _let(self, node: Expression, value: Scalar) -> Scalar:
        return self.code.let(value, None if node in self._varies else self._pass.before)


def type_of(node: Expression) -> Type:
    """Return the type that an expression is computed in."""
    return Type.REAL if node.is_real else Type.INT


def _even(entries: Array, starts: Array) -> tuple[int, Array] | None:
    """If the entries advance by one step in all runs, return it and each run's entry at 0."""
    is_inside = np.ones(len(entries) + 1, bool)
    is_inside[starts] = False
    steps = np.diff(entries)[is_inside[1:-1]]
    if (steps != steps[0]).any():
        return None
    firsts = np.minimum(starts[:-1], len(entries) - 1)  # an empty run may still read its entry
    origins = entries[firsts] - steps[0] * firsts
    return (int(steps[0]), origins) if fits_int32(origins) else None


def _placed(step: int, origins: Array, heads: list[Array]) -> Even:
    """Add a leaf's origins to the columns of the runs' records, unless a neighbour's will do."""
    is_used = np.diff(heads[0]) > 0
    for place, head in enumerate(heads[1:], 1) if 1 < abs(step) <= MOST_LITERAL_STEP else ():
        offsets = np.unique((origins - head[:-1])[is_used])
        if len(offsets) == 1 and abs(offsets[0]) < abs(step):
            return Even(place, step, int(offsets[0]))
    heads.append(np.append(origins, 0))
    return Even(len(heads) - 1, step)
