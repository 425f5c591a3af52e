"""Links for the stages that work along lines: scans, sorts and determinants.

Each computes the terms from `BEGIN` up to `END`. For a move, that is from the first term that reads
a changed cell to the end of the last line that does.
"""

import math
from typing import NamedTuple

import numpy as np

from torchopt.compiler import ops
from torchopt.compiler.expressions import Array, Expression
from torchopt.compiler.graph import Kind, Stage
from torchopt.compiler.loops import SHORT, Code, Scalar, call, pick, scalar
from torchopt.compiler.lowering.context import (
    BEGIN,
    COUNT,
    END,
    FIRST,
    LAST,
    ROOM,
    START,
    STOP,
    TOTALS,
    WEIGHTS,
    Context,
)
from torchopt.compiler.lowering.runs import Runs, type_of
from torchopt.compiler.ops import Op, Type
from torchopt.compiler.passes.bounds import sum_of
from torchopt.compiler.passes.scans import segment_stops
from torchopt.compiler.workspace import REFUSED

SORT_LINE = Op("sort_line({0}, {1}, {2}, {3})")
FACTORISE = Op("log_determinant({0}, {1}, {2}, {3}, {4})")


class Cutoff(NamedTuple):
    """A scan's group that adds up terms of an output, none of them negative."""

    group: int
    output: int
    rest: float  # the least that the output's other terms can add up to


def select_all(context: Context, stage: Stage) -> None:
    """Set the range to all the terms."""
    with context.link() as code:
        code.set(BEGIN, 0)
        code.set(END, code.field(stage.groups[0].count))


def select_changed(context: Context, stage: Stage) -> None:
    """Set the range to the terms that the changed cells reach."""
    count, ints = stage.groups[0].count, context.data.ints
    with context.link() as code:
        code.set(BEGIN, code.field(count))
        code.set(END, 0)
    for source in context.plan.varying_sources(*stage.groups):
        if source is stage:
            continue
        reach = _reach(stage, source)
        with context.link() as code:
            table = code.field(ints.add(reach) - 2 * source.cells.start)
            if source is context.plan.state and (np.diff(reach, axis=0) >= 0).all():
                _widen(code, ints.buffer[table + FIRST * 2], ints.buffer[table + LAST * 2 + 1])
            else:
                with context.each_changed(code, source) as cell:
                    _widen(code, ints.buffer[table + cell * 2], ints.buffer[table + cell * 2 + 1])


def _widen(code: Code, begin: Scalar, end: Scalar) -> None:
    code.set(BEGIN, call(ops.MIN, BEGIN, code.let(begin)))
    code.set(END, call(ops.MAX, END, code.let(end)))


def _reach(stage: Stage, source: Stage) -> Array:
    """Return the range of terms that each cell of the source reaches, as `[cells, 2]`."""
    count = stage.groups[0].count
    begins = np.arange(count)
    if stage.kind is Kind.SCAN:
        stops = segment_stops(stage)
        ends = stops[np.searchsorted(stops, begins, side="right")]
    else:
        begins -= begins % stage.line
        ends = begins + stage.line
    reach = np.tile([count, 0], (len(source.cells), 1))
    for terms in stage.groups:
        for leaf in terms.value.find(ops.CELL):
            own = leaf.entries - source.cells.start
            is_inside = (own >= 0) & (own < len(source.cells))
            np.minimum.at(reach[:, 0], own[is_inside], begins[is_inside])
            np.maximum.at(reach[:, 1], own[is_inside], ends[is_inside])
        for node in terms.value.find(ops.CELL_AT):
            own = np.asarray(node.operands[0].table) - source.cells.start
            reach[own[(own >= 0) & (own < len(source.cells))]] = 0, count
    return reach


def compute_lines(context: Context, stage: Stage, output: Stage, is_update: bool) -> None:
    """Compute the selected terms of a stage that `output` is the first to need."""
    count = stage.groups[0].count
    with context.link() as code:
        first = code.field(stage.cells.start)
        if stage.kind is Kind.SCAN:
            _scan(context, code, stage, _cutoff(context, stage, output))
        elif stage.kind is Kind.SORT:
            _sort(context, code, stage, is_update)
        else:
            _factorise(context, code, stage)
        if is_update and stage.kind is Kind.LOG_DET:
            context.log_range(code, stage, first, first + code.field(2 * count // stage.line))
        elif is_update and stage in context.plan.logged:
            with code.loop(first, code.field(stage.cells.stop), code.field(count)) as part:
                context.log_range(code, stage, part + BEGIN, part + END)


def _cutoff(context: Context, scan: Stage, output: Stage) -> Cutoff | None:
    count, intervals = scan.groups[0].count, context.intervals
    for terms in output.groups:
        if terms.value.op is not ops.CELL or terms.count != 1:
            continue
        group, position = divmod(int(terms.value.entries[0]) - scan.cells.start, count)
        if not 0 <= group < len(scan.groups) or position != count - 1:
            continue
        value, others = (
            scan.groups[group].value,
            (each for each in output.groups if each is not terms),
        )
        rest = sum(sum_of(intervals(each.value), each.count).low for each in others)
        is_sum = value.op is ops.ADD and _forwarded(scan, value.operands[0]) == (group, 1)
        if is_sum and intervals(value.operands[1]).low >= 0 and rest > -math.inf:
            return Cutoff(group, context.graph.outputs.index(output), rest)
    return None


def _forwarded(scan: Stage, leaf: Expression) -> tuple[int, int] | None:
    """If a leaf reads one of the scan's groups 0 or 1 positions back, return the two numbers."""
    count = scan.groups[0].count
    if leaf.op is not ops.CELL or count < 2:
        return None
    group, position = divmod(int(leaf.entries[-1]) - scan.cells.start, count)
    lag = count - 1 - position
    if not 0 <= group < len(scan.groups) or lag > 1:
        return None
    expected = scan.cells.start + group * count + np.arange(count - lag)
    return (group, lag) if np.array_equal(leaf.entries[lag:], expected) else None


def _scan(context: Context, code: Code, scan: Stage, cutoff: Cutoff | None) -> None:
    """Advance all the groups together. What the next term reads stays in a variable."""
    count, new, read = scan.groups[0].count, context.new, context.after
    whole = Expression(ops.ADD, True, tuple(terms.value for terms in scan.groups)).shared()
    forwarded = {leaf: found for leaf in whole.columns() if (found := _forwarded(scan, leaf))}
    starts = [code.field(scan.cells.start + group * count) for group in range(len(scan.groups))]
    carried = {}
    for leaf, (group, lag) in forwarded.items():
        if lag:
            cell = pick(
                BEGIN.equals(0), code.field(int(leaf.entries[0])), starts[group] + BEGIN - 1
            )
            carried[leaf] = code.let(call(ops.ADD, new[cell].to(type_of(leaf)), 0))
    ceiling = cutoff and code.let(_ceiling(code, cutoff))
    last = cutoff and code.let(starts[cutoff.group] + code.field(count - 1))
    runs = Runs(context.data, whole, np.array([0, count]))
    with (
        code.in_one_lane(),
        runs.each(code, 0, is_shared=False, is_hot=False, within=(BEGIN, END)) as term,
    ):
        for leaf, variable in carried.items():
            term.define(leaf, read, code.let(variable))
        values = []
        for group, value in enumerate(whole.operands):
            values.append(term.value(value, read))
            code.set(new[starts[group] + term.index], values[-1])
            for leaf in (leaf for leaf in forwarded if forwarded[leaf] == (group, 0)):
                term.define(leaf, read, values[-1])
        for leaf, variable in carried.items():
            code.set(variable, values[forwarded[leaf][0]])
        if cutoff and last:
            with code.when(values[cutoff.group] > ceiling):
                code.set(new[last], values[cutoff.group])
                code.leave()
    code.sync()
    if last:
        with code.when(new[last] > ceiling):  # the log does not list what the scan has written
            code.set(START, call(ops.MIN, START, starts[0]))
            code.leave(scalar(REFUSED), (COUNT, START, STOP))


def _ceiling(code: Code, cutoff: Cutoff) -> Scalar:
    """Return the value of the running sum above which the move is surely refused."""
    ceiling = ROOM / WEIGHTS[code.field(cutoff.output)] - code.field(cutoff.rest, Type.REAL)
    return ceiling + TOTALS[0] if cutoff.output == 0 else ceiling


def _sort(context: Context, code: Code, stage: Stage, is_update: bool) -> None:
    """Sort each line. An update starts from its last order, which a move seldom disturbs much."""
    (terms,), new = stage.groups, context.new
    first, count, length = map(code.field, (stage.cells.start, terms.count, stage.line))
    runs = Runs(context.data, terms.value, np.arange(terms.count + 1))
    with code.in_one_lane(), code.loop(BEGIN, END, length) as head:
        with code.loop(head, head + length, SHORT) as index:
            place = new[first + count + index]
            if not is_update:
                code.set(place, index - head)
            with runs.each(code, code.let(head + place.to(Type.INT)), is_shared=False) as term:
                code.set(new[first + index], term.value(terms.value, context.after))
        code.do(SORT_LINE, new, first + head, length, count)
    code.sync()


def _factorise(context: Context, code: Code, stage: Stage) -> None:
    """Find each matrix's determinant, in the spare cells after the stage's results."""
    (terms,), new = stage.groups, context.new
    matrices = terms.count // stage.line
    first, length, count = map(code.field, (stage.cells.start, stage.line, matrices))
    spare = code.let(first + count * 2)
    runs = Runs(context.data, terms.whole, np.array([0, terms.count]))
    with code.loop(BEGIN, END, length) as head:
        ends = head, code.let(head + length)
        with runs.each(code, 0, within=ends) as term:
            code.set(new[spare + term.index - head], term.value(terms.value, context.after))
        code.sync()
        sign = first + call(ops.FLOOR_DIVIDE, head, length)
        with code.in_one_lane():
            code.do(FACTORISE, new, spare, code.field(math.isqrt(stage.line)), sign, sign + count)
        code.sync()
