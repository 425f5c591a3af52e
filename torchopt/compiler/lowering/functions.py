"""Assemble `update`, `recompute` and `commit` from the links of the stages."""

from torchopt.compiler.changes import TWO
from torchopt.compiler.graph import Kind, Stage
from torchopt.compiler.loops import LANE_SUM, Code, Function, Scalar, scalar, variable
from torchopt.compiler.lowering import lines
from torchopt.compiler.lowering.changed import follow_changes
from torchopt.compiler.lowering.context import (
    BEGIN,
    BOUNDS,
    COUNT,
    END,
    FIRST,
    IS_UNSOUND,
    LAST,
    ROOM,
    START,
    STEP,
    STOP,
    TABLE,
    TOTAL,
    TOTALS,
    TRIAL,
    WEIGHTS,
    Context,
)
from torchopt.compiler.lowering.runs import FACTORS
from torchopt.compiler.lowering.whole import add_all_terms, compute_cells
from torchopt.compiler.ops import Op, Type
from torchopt.compiler.plan import IN_LINES, Method
from torchopt.compiler.workspace import DONE, RECOMPUTE, REFUSED

ALLOWANCE, IS_REFRESH = variable("allowance", Type.REAL), variable("is_refresh", Type.BOOL)
FILL_TABLE = Op("fill_table(self.tables, {0}, {1}, {2})")
UPDATE_TABLE = Op("update_table(self.tables, {0}, {1}, {2}, {3}, span)")


def lower_update(context: Context, most_sites: int) -> Function:
    """Build `update`, which leaves a move of more than `most_sites` sites to `recompute`."""
    plan, graph = context.plan, context.graph
    written = [output for output in graph.outputs if not plan.is_read_only(output)]
    with context.link() as code:
        first_block = plan.blocks[0].cells.start if plan.blocks else graph.size
        _begin(context, code, first_block, first_block)
        for place, part in enumerate((FIRST, LAST, STEP) if written else ()):
            code.set(part, Scalar(Op(f"span[{place}]"), Type.INT))
        if written and max(graph.domain.kinds) > TWO:
            with code.when(STEP.equals(1) & (code.field(most_sites - 1) < LAST - FIRST)):
                _leave(code, RECOMPUTE)
        if plan.logged and code.lanes > 1:
            code.set(BOUNDS[0], 0)
            code.sync()
    for output in written:
        stages = [stage for stage in plan.needs[output] if stage in plan.changes]
        if blocks := [stage for stage in stages if stage not in plan.logged]:
            with context.link() as code:
                code.set(STOP, code.field(blocks[-1].cells.stop))
        for stage in stages:
            _update_stage(context, stage, output)
        _finish_output(context, output, _update_total(context, output), plan.can_be_unsound)
    with context.link() as code:
        _leave(code, DONE)
    return Function("update", context.take_links())


def lower_recompute(context: Context) -> Function:
    """Build `recompute`. What only a refresh needs comes first, or else last."""
    plan, graph = context.plan, context.graph
    context.is_hot = max(graph.domain.kinds) > TWO
    with context.link() as code:
        _begin(context, code, graph.sites, graph.size)
    for read_only in (False, True):
        context.is_hot &= not read_only
        for output in graph.outputs:
            for stage in () if read_only else plan.needs[output]:
                _compute_stage(context, stage, output)
            if plan.is_read_only(output) == read_only:
                for terms in output.groups:
                    add_all_terms(context, terms)
                _finish_output(context, output, False, False)
        if not read_only:
            with context.link() as code, code.when(~IS_REFRESH):
                _leave(code, DONE)
    for stage in graph.stages:
        if stage.kind is Kind.EXCESS:
            compute_cells(context, stage)
    with context.link() as code:
        if plan.tables.size:
            code.do(FILL_TABLE, TABLE, FACTORS, context.new)
        _leave(code, DONE)
    return Function("recompute", context.take_links())


def lower_commit(context: Context) -> Function:
    """Build `commit`, which keeps the table up to date."""
    with context.link() as code:
        if context.plan.tables.size:
            code.do(UPDATE_TABLE, TABLE, FACTORS, context.new, context.old)
    return Function("commit", context.take_links())


def _begin(context: Context, code: Code, start: int, stop: int) -> None:
    """Set the shared variables. The room counts on every unknown violation falling to 0."""
    for name, value in (COUNT, 0), (BEGIN, 0), (END, 0), (TOTAL, 0.0), (IS_UNSOUND, False):
        code.set(name, value)
    code.set(START, code.field(start))
    code.set(STOP, code.field(stop))
    code.set(ROOM, ALLOWANCE)
    for number, output in enumerate(context.graph.outputs):
        if context.plan.is_read_only(output):
            code.set(ROOM, ROOM - WEIGHTS[number] * (TRIAL[number] - TOTALS[number]))
        elif number:
            code.set(ROOM, ROOM + WEIGHTS[number] * TOTALS[number])


def _leave(code: Code, status: int) -> None:
    code.leave(scalar(status), (COUNT, START, STOP))


def _compute_stage(context: Context, stage: Stage, output: Stage) -> None:
    if stage.kind in IN_LINES:
        lines.select_all(context, stage)
        lines.compute_lines(context, stage, output, is_update=False)
    elif stage.kind is Kind.SUM and len(stage.cells) == 1:
        for terms in stage.groups:
            add_all_terms(context, terms)
        _store_total(context, stage, is_change=False)
    else:
        compute_cells(context, stage)


def _update_stage(context: Context, stage: Stage, output: Stage) -> None:
    is_partial = set(context.plan.methods[stage]) == {Method.CHANGED}
    if stage.kind in IN_LINES:
        (lines.select_changed if is_partial else lines.select_all)(context, stage)
        lines.compute_lines(context, stage, output, is_update=True)
    elif (is_partial and len(stage.cells) > 1) or (is_partial and stage.kind is not Kind.SUM):
        follow_changes(context, stage, stage.groups[0])
    else:
        if stage.kind is Kind.SUM and len(stage.cells) == 1:
            _store_total(context, stage, _update_total(context, stage))
        else:
            compute_cells(context, stage)
        with context.link() as code:
            if stage in context.plan.logged:
                context.log_range(
                    code, stage, *map(code.field, (stage.cells.start, stage.cells.stop))
                )
    with context.link() as code:
        code.sync()
        if stage in context.plan.logged:
            code.set(COUNT, BOUNDS[0] if code.lanes > 1 else COUNT)
            code.set(BOUNDS[code.field(context.plan.logged[stage] + 1)], COUNT)
            code.sync()


def _update_total(context: Context, stage: Stage) -> bool:
    """Put a sum of one cell into `TOTAL`, or else its change. Return whether it is the change."""
    methods = context.plan.methods[stage]
    is_change = not set(methods) <= {Method.ALL, Method.FIXED}
    for terms, method in zip(stage.groups, methods, strict=True):
        if method is Method.CHANGED:
            follow_changes(context, stage, terms)
        elif method is Method.ALL or not is_change:
            add_all_terms(context, terms, subtracts_old=is_change)
    return is_change


def _store_total(context: Context, stage: Stage, is_change: bool) -> None:
    with context.link() as code:
        cell, total = code.field(stage.cells.start), code.across_lanes(LANE_SUM, TOTAL)
        if is_change and stage.is_real and not stage.bounds.is_finite:
            before = context.old[cell]
            code.set(IS_UNSOUND, IS_UNSOUND | (before - before).differs(0))
        code.set(context.new[cell], total + context.old[cell] if is_change else total)
        code.set(TOTAL, 0.0)
        code.sync()


def _finish_output(context: Context, output: Stage, is_change: bool, can_be_unsound: bool) -> None:
    """Move `TOTAL` into the output's trial value, and give up if that leaves no room."""
    number = context.graph.outputs.index(output)
    with context.link() as code:
        if can_be_unsound:
            with code.when(code.across_lanes(LANE_SUM, IS_UNSOUND.to(Type.INT))):
                _leave(code, RECOMPUTE)
        place, total = code.field(number), code.across_lanes(LANE_SUM, TOTAL)
        value = code.let(TRIAL[place] + total if is_change else total)
        code.sync()
        code.set(TRIAL[place], value)
        code.set(TOTAL, 0.0)
        if not context.plan.is_read_only(output):
            code.set(ROOM, ROOM - WEIGHTS[place] * (value if number else value - TOTALS[0]))
            with code.when(ROOM < 0):
                _leave(code, REFUSED)
