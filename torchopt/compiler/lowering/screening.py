"""The links of `screen`, which find a move's effect on terms of the state without writing it."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from torchopt.compiler import ops
from torchopt.compiler.changes import NONE, ONE, REVERSAL, ROTATION, TWO
from torchopt.compiler.expressions import Array, Expression, evaluate, row_numbers
from torchopt.compiler.graph import Stage, Terms
from torchopt.compiler.loops import Buffer, Code, Scalar, call, pick, scalar, variable
from torchopt.compiler.lowering.context import TABLE, TOTALS, WEIGHTS, Context
from torchopt.compiler.lowering.runs import Runs, Term
from torchopt.compiler.ops import Op, Type
from torchopt.compiler.plan import Method

MOST_COMPARED_PAIRS = 2**20  # of values, to tell if a term is symmetric; or all that a table holds

KIND, A, B = (Scalar(Op(f"move[{k}]"), Type.INT) for k in range(3))
U, V = (Scalar(Op(f"move[{k}]"), Type.REAL) for k in (3, 4))


class Path(NamedTuple):
    """Describes terms that are one function of each two adjacent sites, as in a tour's length.

    Inside a reversed or rotated segment they only change places, so a move costs a constant.

    Attributes:
        breaks: For each site, how many earlier ones lack just two such terms.
        example: One of the terms.
        is_symmetric: Whether the two sites can be exchanged.
    """

    breaks: Array
    example: Terms
    is_symmetric: bool


def lower_screen(context: Context) -> dict[Terms, Path | None]:
    """Build the links, and return the groups that they compute, each with its path or None."""
    plan, outputs = context.plan, context.graph.outputs
    changes = [variable(f"change{number}", Type.REAL) for number in range(len(outputs))]
    kinds, paths = context.graph.domain.kinds, dict[Terms, Path | None]()
    with context.link() as code:
        for change in changes:
            code.set(change, 0.0)
    for output, change in zip(outputs, changes, strict=True):
        if output in plan.tables.starts:
            _read_table(context, output, change)
        for terms, method in zip(output.groups, plan.methods[output], strict=True):
            if method is Method.READ_ONLY or (method is Method.TABLE and kinds != {ONE}):
                with (
                    context.link() as code,
                    code.when((ONE if method is Method.TABLE else NONE) < KIND),
                ):
                    paths[terms] = _add_changes(context, code, terms, change)
    with context.link() as code:
        code.leave(_bound(context, changes), tuple(changes))
    return paths


def _bound(context: Context, changes: list[Scalar]) -> Scalar:
    """Weigh the changes. A violation that is not known can at best fall to 0."""
    outputs, is_known = context.graph.outputs, context.plan.is_read_only
    if not is_known(outputs[0]):
        return scalar(0.0)
    bound = WEIGHTS[0] * changes[0] if outputs[1:] else changes[0]
    for number, output in enumerate(outputs[1:], 1):
        if is_known(output):
            bound += WEIGHTS[number] * changes[number]
        else:
            bound -= WEIGHTS[number] * TOTALS[number]
    return bound


def _read_table(context: Context, output: Stage, change: Scalar) -> None:
    tables = context.plan.tables
    with context.link() as code, code.when(KIND.equals(ONE)):
        start, low = code.field(tables.starts[output]), code.field(int(tables.bounds.low))
        sites, shift = code.field(tables.sites), tables.spacing.bit_length() - 1

        def entry(value: Scalar) -> Scalar:
            return TABLE[start + A + call(ops.SHIFT_RIGHT, value.to(Type.INT) - low, shift) * sites]

        code.set(change, entry(U) - entry(context.new[A]))


class _Move:
    """Emits the span of a move, and the values of the cells as they would be after it."""

    def __init__(self, code: Code, new: Buffer, kinds: frozenset[int]) -> None:
        self.new, self.kinds = new, kinds
        self.has_short, self.has_long = min(kinds) <= TWO, max(kinds) > TWO
        self.first, self.last = (code.let(call(op, A, B)) for op in (ops.MIN, ops.MAX))
        self.is_long = code.let(KIND > TWO)
        self.a, self.b = (code.let(pick(self.is_long, -1, site)) for site in (A, B))
        self.u, self.v = (code.let(value.to(new.type)) for value in (U, V))
        if self.has_long:  # a site of the segment takes the value at `origin + sign * site`
            is_reversal = KIND.equals(REVERSAL)
            self.sign = code.let(pick(is_reversal, -1, 1))
            self.origin = code.let(pick(is_reversal, A + B, U.to(Type.INT)))
            self.length = code.let(pick(self.is_long, B - A + 1, 0))

    def read(self, cell: Scalar) -> Scalar:
        source = cell
        if self.has_long:
            moved = self.origin + self.sign * cell
            moved = moved - (moved > self.last) * self.length
            source = pick((self.first <= cell) & (cell < self.first + self.length), moved, cell)
        value = self.new[source]
        if TWO in self.kinds:
            value = pick(cell.equals(self.b), self.v, value)
        return pick(cell.equals(self.a), self.u, value) if self.has_short else value


def _add_changes(context: Context, code: Code, terms: Terms, change: Scalar) -> Path | None:
    """Add the changes of the terms that read a site of the move, each at the first such site."""
    move = _Move(code, context.new, context.graph.domain.kinds)
    with context.summing(code, terms, change) as (terms, add):
        path = _path(context, terms) if move.has_long else None
        layouts = [
            context.by_source(terms, context.plan.state, side) for side in context.sides(terms)
        ]
        skips = _is_along(context, code, path, move) if path else scalar(False)
        is_every_site = code.let(move.is_long & ~skips)
        step = code.let(pick(is_every_site, 1, call(ops.MAX, move.last - move.first, 1)))
        with code.loop(move.first, move.last + 1, step) as site:
            # A term that reads a site from `low` up to `high` is counted there, or not at all.
            is_first = code.let(site.equals(move.first))
            low = code.let(move.first + (skips & is_first))
            high = pick(is_every_site | is_first, site, move.first + 1)
            high = code.let(pick(skips, move.last, high))
            for runs, copies in layouts:
                with runs.each(code, site, is_shared=False) as term:
                    add(_change(context, move, term, copies.value, (low, high)))
        if path and ROTATION in move.kinds:
            with code.when(skips & KIND.equals(ROTATION)):
                cut = code.let(move.first + move.origin)
                joined = _pair(context, code, path.example, move.last, move.first)
                add(joined - _pair(context, code, path.example, cut - 1, cut))
    return path


def _change(
    context: Context, move: _Move, term: Term, value: Expression, counted: tuple[Scalar, Scalar]
) -> Scalar:
    """Return a term's change, or 0 if it reads a site in the range where it is `counted`."""
    after, before = (term.value(value, read) for read in (move.read, context.after))
    cells, (low, high) = [term.entry(leaf) for leaf in value.find(ops.CELL)], counted
    if len(cells) == 1 or move.kinds == {ONE}:
        return after - before
    return pick(reduce(or_, ((low <= cell) & (cell < high) for cell in cells)), 0, after - before)


def _is_along(context: Context, code: Code, path: Path, move: _Move) -> Scalar:
    """Return whether the move's segment lies along the path, so that its inside can be skipped."""
    ints = context.data.ints
    breaks = code.field(ints.add(path.breaks))
    is_unbroken = ints.buffer[breaks + move.last].equals(ints.buffer[breaks + move.first + 1])
    keeps_terms = code.field(TWO if path.is_symmetric else REVERSAL) < KIND
    return code.let(keeps_terms & is_unbroken & (move.first + 1 < move.last))


def _pair(context: Context, code: Code, example: Terms, left: Scalar, right: Scalar) -> Scalar:
    """Return a path's term for the values at two sites, as if they were adjacent."""
    leaves = sorted(example.value.find(ops.CELL), key=lambda leaf: int(leaf.entries[0]))
    with Runs(context.data, example.value, np.arange(2)).each(code, 0, is_shared=False) as term:
        for leaf, site in zip(leaves, (left, right), strict=True):
            term.define(leaf, context.after, code.let(context.new[site]))
        return term.value(example.value, context.after)


def _path(context: Context, terms: Terms) -> Path | None:
    leaves, sites = terms.value.find(ops.CELL), context.graph.sites
    if len(leaves) != 2:
        return None
    a, b = (leaf.entries for leaf in leaves)
    is_adjacent = (np.abs(a - b) == 1) & (np.maximum(a, b) < sites)
    if 2 * is_adjacent.sum() < terms.count:
        return None
    constants = [leaf.entries for leaf in terms.value.columns() if leaf.op is ops.CONSTANT]
    functions = row_numbers([b - a, *constants], terms.count)
    is_usual = functions == np.bincount(functions[is_adjacent]).argmax()
    is_usual &= is_adjacent
    if 2 * is_usual.sum() < terms.count:
        return None
    to_right = np.bincount(np.minimum(a, b)[is_usual], minlength=sites)
    reads = np.bincount(np.r_[a, b], minlength=sites)[:sites]
    is_plain = (to_right == 1) & (np.roll(to_right, 1) == 1) & (reads == 2)
    example = terms.taken(is_usual.nonzero()[0][:1])
    return Path(np.r_[0, np.cumsum(~is_plain)], example, _is_symmetric(context, example.value))


def _is_symmetric(context: Context, value: Expression) -> bool:
    """Compare a term of two sites with its mirror image, on all pairs of values or on a sample."""
    leaves, bounds = value.find(ops.CELL), context.plan.state.bounds
    if not bounds.is_finite:
        return False
    count = int(bounds.high - bounds.low) + 1
    tables = [node.table.size for node in value.nodes() if node.table is not None]
    source = np.random.default_rng(0)
    if bounds.is_whole and count**2 <= max(MOST_COMPARED_PAIRS, *tables, 0):
        values = int(bounds.low) + np.arange(count)
        blocks = np.array_split(values, -(-(count**2) // MOST_COMPARED_PAIRS))
        pairs = [(block[:, None], values) for block in blocks]
    else:
        sample = source.uniform(bounds.low, bounds.high, (2, MOST_COMPARED_PAIRS // 16))
        pairs = [tuple(sample.round() if bounds.is_whole else sample)]

    def at(pair: tuple[Array, ...]) -> Array:
        return evaluate(
            value, lambda leaf: pair[leaves.index(leaf)] if leaf in leaves else leaf.entries
        )

    return all(np.allclose(at(pair), at(pair[::-1]), 1e-14, 0, equal_nan=True) for pair in pairs)
