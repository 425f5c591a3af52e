"""Links that compute only the terms which read a changed cell, before and after the move."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from operator import or_

from torchopt.compiler import ops
from torchopt.compiler.changes import ONE
from torchopt.compiler.expressions import Expression
from torchopt.compiler.graph import Kind, Stage, Terms
from torchopt.compiler.loops import ADD_AT, SHORT, Code, Scalar, call, invoke, pick, scalar
from torchopt.compiler.lowering.context import (
    BOUNDS,
    COUNT,
    IS_UNSOUND,
    LOG,
    LOST,
    TOTAL,
    Context,
    added,
)
from torchopt.compiler.lowering.runs import Term
from torchopt.compiler.lowering.whole import LEAST_SHARED_LINES, compute_line, larger
from torchopt.compiler.sides import Side

OPAQUE_ARRAY = ops.Op("opaque_array({0})")
BRANCH_COST = 40  # a dearer term is skipped by a branch when another changed cell counts it
LEAST_SHARED_RUN = 4  # with fewer terms for each changed cell, the lanes share the cells instead


Visit = tuple[Stage, Side | None]  # a source, and the side whose reads of it are followed


def follow_changes(context: Context, stage: Stage, terms: Terms) -> None:
    """Bring a group's part of its stage up to date. For a sum of one cell, add it to `TOTAL`."""
    sources = context.plan.varying_sources(terms)
    for visit in itertools.product(sources, context.sides(terms)):
        with context.link() as code:
            if stage.kind is Kind.SUM and len(stage.cells) == 1:
                _follow_total(context, code, stage, terms, visit)
            elif stage.kind is Kind.MAX:
                with code.in_one_lane():
                    _follow_maximum(context, code, stage, terms, visit)
            else:
                follow = _follow_sum if stage.kind is Kind.SUM else _follow_assignment
                follow(context, code, stage, terms, visit)
    if stage.kind is Kind.MAX:
        _recover_maxima(context, stage)


@contextmanager
def _each_term(
    context: Context, code: Code, terms: Terms, visit: Visit, is_shared: bool = True
) -> Iterator[tuple[Terms, Term, Scalar]]:
    """Loop over the terms that read each changed cell, and give the copies that it reads."""
    (runs, copies), source = context.by_source(terms, *visit), visit[0]
    shares_cells = source is not context.plan.state and runs.mean_length < LEAST_SHARED_RUN
    with context.each_changed(code, source, is_shared and shares_cells) as changed:
        run = code.let(changed - code.field(source.cells.start))
        with runs.each(code, run, is_shared=is_shared and not shares_cells) as term:
            yield copies, term, changed


@contextmanager
def _counted_once(
    context: Context, code: Code, terms: Terms, term: Term, changed: Scalar
) -> Iterator[Scalar | None]:
    """Leave a term that reads several changed cells to the lowest of them.

    Either the block is skipped, or it gets a condition under which the term counts for nothing.
    """
    leaves, plan = terms.whole.find(ops.CELL), context.plan
    is_alone = context.graph.domain.kinds == {ONE} and plan.varying_sources(terms) == [plan.state]
    if len(leaves) == 1 or is_alone:
        yield None
        return

    def reads_a_lower(some: list[Expression]) -> Scalar:
        cells = map(term.entry, some)
        flags = ((cell < changed) & context.is_changed(cell) for cell in cells)
        return reduce(or_, flags, scalar(False))

    if staying := [leaf for leaf in leaves if term.stays_put(leaf)]:
        term.skip_run(reads_a_lower(staying))
    is_taken = code.let(reads_a_lower([leaf for leaf in leaves if leaf not in staying]))
    is_dear = _is_dear(terms) and not term.is_vectorised
    with code.when(~is_taken if is_dear else None):
        yield None if is_dear else is_taken


def _is_dear(terms: Terms) -> bool:
    return terms.whole.cost > BRANCH_COST and any(node.op.cost > 4 for node in terms.whole.nodes())


def _values(
    context: Context, code: Code, stage: Stage, terms: Terms, term: Term
) -> tuple[Scalar, Scalar]:
    """Return a term of a sum before and after the move. An infinity cannot be taken out again."""
    before, after = (term.value(terms.value, read) for read in (context.before, context.after))
    can_be_infinite = stage.is_real and not stage.bounds.is_finite
    if can_be_infinite and stage not in context.graph.outputs:
        code.set(IS_UNSOUND, IS_UNSOUND | ~(call(ops.ABS, before) < math.inf))
    return before, after


def _unless(is_taken: Scalar | None, value: Scalar) -> Scalar:
    return value if is_taken is None else pick(is_taken, 0, value)


def _follow_total(context: Context, code: Code, stage: Stage, terms: Terms, visit: Visit) -> None:
    with (
        context.summing(code, terms, TOTAL) as (terms, add),
        _each_term(context, code, terms, visit) as (terms, term, changed),
        _counted_once(context, code, terms, term, changed) as is_taken,
    ):
        before, after = _values(context, code, stage, terms, term)
        add(_unless(is_taken, after - before))


def _follow_sum(context: Context, code: Code, stage: Stage, terms: Terms, visit: Visit) -> None:
    with (
        _each_term(context, code, terms, visit) as (terms, term, changed),
        _counted_once(context, code, terms, term, changed) as is_taken,
    ):
        before, after = _values(context, code, stage, terms, term)
        if terms.target.op is ops.CONSTANT:
            _add_to_target(context, stage, terms.target, term, _unless(is_taken, after - before))
            return
        first = code.field(stage.cells.start)
        cell = code.let(first + term.value(terms.target, context.after))
        earlier = code.let(first + term.value(terms.target, context.before))
        is_changed = code.let(cell.differs(earlier) | after.differs(before))
        for place, change in (earlier, before * -1), (cell, after):
            code.add_to(context.new, place, _unless(is_taken, change))
            context.log(code, stage, place, is_changed)


def _add_to_target(
    context: Context, stage: Stage, target: Expression, term: Term, change: Scalar
) -> None:
    """Add a term's change to its cell. A run whose terms all share a cell adds to it once."""
    code, change = term.code, term.code.let(change)
    cell = code.field(stage.cells.start) + term.entry(target)
    if term.is_vectorised and term.stays_put(target):
        with term.before_run():
            running = code.let(scalar(0).to(change.type))
        code.set(running, added(code, running, change))
        with term.after_run():
            code.add_to(context.new, cell, running)
            context.log(code, stage, cell, running.differs(0))
        return
    if term.is_vectorised:
        cells = code.let(invoke(OPAQUE_ARRAY, context.new), code.top)
        code.do(ADD_AT, cells, cell, change.to(context.new.type))
    else:
        code.add_to(context.new, cell, change)
    context.log(code, stage, cell, change.differs(0))


def _follow_assignment(
    context: Context, code: Code, stage: Stage, terms: Terms, visit: Visit
) -> None:
    with (
        _each_term(context, code, terms, visit) as (terms, term, changed),
        _counted_once(context, code, terms, term, changed) if _is_dear(terms) else nullcontext(),
    ):
        cell = code.let(code.field(stage.cells.start) + term.value(terms.target, context.after))
        value = term.value(terms.value, context.after)
        code.set(context.new[cell], value)
        context.log(code, stage, cell, value.differs(context.old[cell]))


def _follow_maximum(context: Context, code: Code, stage: Stage, terms: Terms, visit: Visit) -> None:
    """Raise each maximum to its new terms, and flag it if its largest term has fallen."""
    with _each_term(context, code, terms, visit, is_shared=False) as (terms, term, _):
        cell = code.let(code.field(stage.cells.start) + term.value(terms.target, context.after))
        before, after = (term.value(terms.value, read) for read in (context.before, context.after))
        is_lost = (context.old[cell] <= before) & (after < before)
        is_lost = code.let(is_lost | before.differs(before) if stage.bounds.may_be_nan else is_lost)
        code.set(LOST[cell], LOST[cell] | is_lost)
        code.set(context.new[cell], larger(stage, context.new[cell], after))
        context.log(code, stage, cell, is_lost | context.is_changed(cell))


def _recover_maxima(context: Context, stage: Stage) -> None:
    """Compute the flagged maxima again from all their terms."""
    is_shared = len(stage.cells) >= LEAST_SHARED_LINES
    with context.link() as code:
        code.sync()
        first = code.field(stage.cells.start)
        if is_logged := stage in context.plan.logged:
            start = BOUNDS[code.field(context.plan.logged[stage])]
            ends = code.let(start), code.let(BOUNDS[0] if code.lanes > 1 else COUNT)
        else:
            ends = first, code.field(stage.cells.stop)
        with code.loop(*ends, SHORT, is_shared) as entry:
            cell = code.let(LOG[entry]) if is_logged else entry
            with code.when(LOST[cell]):
                compute_line(context, code, stage, code.let(cell - first), not is_shared)
                code.set(LOST[cell], 0)
