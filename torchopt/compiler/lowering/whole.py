"""Links that compute all the terms of a stage."""

from torchopt.compiler import ops
from torchopt.compiler.graph import Kind, Stage, Terms
from torchopt.compiler.loops import LANE_MAX, LANE_SUM, SHORT, Code, Scalar, call, scalar
from torchopt.compiler.lowering.context import EXCESS, TOTAL, Context, added
from torchopt.compiler.lowering.runs import type_of
from torchopt.compiler.passes.scans import least_of

LEAST_SHARED_LINES = 8  # with fewer, the lanes share each line's terms instead


def add_all_terms(context: Context, terms: Terms, *, subtracts_old: bool = False) -> None:
    """Add a group's terms to `TOTAL`, or only their changes."""
    with (
        context.link() as code,
        context.summing(code, terms, TOTAL) as (terms, add),
        context.in_order(terms).each(code, 0, is_hot=context.is_hot) as term,
    ):
        value = term.value(terms.value, context.after)
        add(value - term.value(terms.value, context.before) if subtracts_old else value)


def compute_cells(context: Context, stage: Stage) -> None:
    """Compute every cell of an assignment, a sum or a maximum."""
    (terms,) = stage.groups
    with context.link() as code:
        if stage.kind in (Kind.ASSIGN, Kind.EXCESS):
            array = context.new if stage.kind is Kind.ASSIGN else EXCESS
            first = code.field(stage.cells.start if stage.cells else 0)
            with context.in_order(terms).each(code, 0, is_hot=context.is_hot) as term:
                cell = first + term.value(terms.target, context.after)
                code.set(array[cell], term.value(terms.value, context.after))
        elif terms.target.op is ops.CONSTANT:
            is_shared = len(stage.cells) >= LEAST_SHARED_LINES
            with code.loop(0, code.field(len(stage.cells)), SHORT, is_shared) as line:
                compute_line(context, code, stage, line, not is_shared)
        else:
            _scatter(context, code, stage)
        code.sync()


def compute_line(context: Context, code: Code, stage: Stage, line: Scalar, is_shared: bool) -> None:
    """Compute one cell of a sum or maximum from its terms, which the lanes may share."""
    runs, value = context.by_target(stage.groups[0], len(stage.cells))
    running = code.let(_identity(code, stage))
    with runs.each(code, line, is_shared=is_shared, is_hot=context.is_hot) as term:
        number = term.value(value, context.after)
        is_sum = stage.kind is Kind.SUM
        code.set(
            running, added(code, running, number) if is_sum else larger(stage, running, number)
        )
    if is_shared:
        running = code.across_lanes(LANE_SUM if stage.kind is Kind.SUM else LANE_MAX, running)
    code.set(context.new[code.field(stage.cells.start) + line], running)


def larger(stage: Stage, a: Scalar, b: Scalar) -> Scalar:
    """Return the larger of two values of a maximum."""
    return call(ops.LARGER if stage.bounds.may_be_nan else ops.MAX, a, b)


def _identity(code: Code, stage: Stage) -> Scalar:
    kind = type_of(stage.groups[0].value)
    return scalar(0).to(kind) if stage.kind is Kind.SUM else code.field(least_of(stage), kind)


def _scatter(context: Context, code: Code, stage: Stage) -> None:
    """Compute a sum or maximum whose terms go to cells that depend on the state."""
    (terms,), new, first = stage.groups, context.new, code.field(stage.cells.start)
    identity, is_sum = _identity(code, stage), stage.kind is Kind.SUM
    with code.loop(first, code.field(stage.cells.stop), is_shared=True) as cell:
        code.set(new[cell], identity)
    code.sync()
    with (
        code.when(None) if is_sum else code.in_one_lane(),
        context.in_order(terms).each(code, 0, is_shared=is_sum, is_hot=False) as term,
    ):
        cell = code.let(first + term.value(terms.target, context.after))
        value = term.value(terms.value, context.after)
        if is_sum:
            code.add_to(new, cell, value)
        else:
            code.set(new[cell], larger(stage, new[cell], value))
