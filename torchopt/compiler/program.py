"""Compile batched PyTorch functions of a state into a program."""

import math
from typing import Any

import torch
from torch import Tensor

from torchopt.compiler import tables
from torchopt.compiler.changes import LISTED, ONE, TWO, Domain
from torchopt.compiler.errors import NotCompilableError
from torchopt.compiler.graph import Bounds, Graph, Kind, Terms
from torchopt.compiler.loops import Function
from torchopt.compiler.lowering.context import Context
from torchopt.compiler.lowering.functions import lower_commit, lower_recompute, lower_update
from torchopt.compiler.lowering.screening import lower_screen
from torchopt.compiler.ops import Type
from torchopt.compiler.passes import simplify
from torchopt.compiler.plan import IN_LINES, Method, Plan
from torchopt.compiler.render import render
from torchopt.compiler.report import expenses
from torchopt.compiler.tracing import Outputs, trace
from torchopt.compiler.workspace import Compiled

LARGE_PRODUCT = 20_000  # additions a move; PyTorch multiplies whole matrices of this size faster
USUAL_SEGMENT = 0.2  # of the sites, in a reversal or rotation
ATTRIBUTES = ("fields", "numbers", "ints", "reals", "singles", "tables")


def compile_functions(
    outputs: Outputs, state: Tensor, domain: Domain, lanes: int = 1, weighs_entries: bool = False
) -> Compiled:
    """Compile an objective and its constraints.

    Args:
        outputs: Takes a batch of one state, and gives the objective and then the values of each
            constraint, which hold where they are at most 0.
        state: Any state.
        domain: The values and moves of the state's sites.
        lanes: How many lanes will share a chain.
        weighs_entries: Whether each entry of a constraint is multiplied by its own factor.

    Raises:
        NotCompilableError: If the functions cannot be compiled, or would be slower that way.
    """
    graph = trace(outputs, state, domain)
    limits = simplify(graph, weighs_entries)
    plan = Plan(graph, lanes)
    refresh_cost, recompute_cost, update_cost = _costs(plan)
    count = sum(terms.count for stage in graph.stages for terms in stage.groups)
    if 2 * graph.products > count and update_cost > max(refresh_cost / 3, LARGE_PRODUCT):
        raise NotCompilableError("each move changes a whole matrix product, as in a network")

    dtype = _cell_dtype(plan)
    context = Context(plan, Type.REAL if dtype.is_floating_point else Type.INT)
    paths = lower_screen(context)
    most_sites = _most_sites(plan, recompute_cost)
    functions = [
        Function("screen", context.take_links()),
        lower_update(context, most_sites),
        lower_commit(context),
        lower_recompute(context),
    ]
    on_paths = {terms.origin for terms, path in paths.items() if path}
    return Compiled(
        _instance(context, functions),
        dtype,
        graph.size,
        limits,
        [_screen_cost(plan, kind, on_paths) for kind in range(LISTED + 1)],
        [update_cost if kind <= TWO else recompute_cost for kind in range(LISTED + 1)],
        refresh_cost,
        graph.epsilon,
        plan.tables.size,
        len(plan.logged),
        expenses=expenses(plan, on_paths),
    )


def _instance(context: Context, functions: list[Function]) -> Any:
    builder = context.plan.tables
    callees = {"fill_table": tables.fill_table, "update_table": tables.update_table}
    kind, fields = render(ATTRIBUTES, functions, **callees)
    numbers = torch.tensor(fields, dtype=torch.float64, device="cpu")
    # Through float64, a large integer would lose digits.
    whole = [value if isinstance(value, int) else 0 for value in fields]
    pools = (pool.tensor() for pool in context.data)
    return kind(
        torch.tensor(whole, device="cpu"), numbers, *pools, builder.tables() if builder.size else 0
    )


def _cell_dtype(plan: Plan) -> torch.dtype:
    """Return the narrowest dtype for all the cells. On a CPU, few dtypes mean few compilations."""
    stages = [stage for stage in plan.graph.stages if stage.cells]
    stages = [stage for stage in stages if stage not in plan.graph.outputs]
    if any(stage.is_real for stage in stages):
        return torch.float64
    size = Bounds.hull([stage.bounds for stage in stages]).size
    is_added_to = any(stage.kind is Kind.SUM for stage in stages)  # atomically, in 32 bits or more
    narrow = (torch.int8, torch.int16) if plan.lanes > 1 and not is_added_to else ()
    fitting = (dtype for dtype in (*narrow, torch.int32) if size <= torch.iinfo(dtype).max)
    return next(fitting, torch.int64)


def _costs(plan: Plan) -> tuple[float, float, float]:
    """Estimate the costs of a refresh, of `recompute`, and of `update` for a short move."""
    refresh, recompute, update = float(plan.tables.size), plan.graph.size / 8, 0.0
    for stage in plan.graph.stages:
        is_screened = stage in plan.graph.outputs and plan.is_read_only(stage)
        cost = sum(plan.whole_cost(stage, terms) for terms in stage.groups)
        if stage.kind is Kind.EXCESS or is_screened:
            refresh += 4 * cost if Method.TABLE in plan.methods.get(stage, ()) else cost
        else:
            recompute += cost
            update += sum(plan.costs.get(stage, ()))
    return refresh + recompute, recompute, update


def _most_sites(plan: Plan, recompute_cost: float) -> int:
    """Return the length of the move past which computing everything costs less."""
    costs = [
        cost
        for stage, methods in plan.methods.items()
        for method, cost in zip(methods, plan.costs[stage], strict=True)
        if method is Method.CHANGED and stage.kind not in IN_LINES
    ]
    lines = sum(
        plan.whole_cost(stage, terms)
        for stage, methods in plan.methods.items()
        for method, terms in zip(methods, stage.groups, strict=True)
        if method is Method.ALL or stage.kind in IN_LINES
    )
    each = sum(costs) / plan.changes[plan.state]
    return max(int((recompute_cost - lines) / each), 2) if each else plan.graph.sites


def _length(graph: Graph) -> float:
    return max(USUAL_SEGMENT * graph.sites, 2.0)


def _screen_cost(plan: Plan, kind: int, on_paths: set[str]) -> float:
    def cost(terms: Terms, method: Method, usual: float) -> float:
        if method is Method.TABLE and kind == ONE:
            return 2.0
        sites = kind if kind <= TWO else 2 if terms.origin in on_paths else _length(plan.graph)
        return usual * sites / plan.changes[plan.state]

    return math.fsum(
        cost(terms, method, usual)
        for output in plan.graph.outputs
        for terms, method, usual in zip(
            output.groups, plan.methods[output], plan.costs[output], strict=True
        )
        if method in (Method.TABLE, Method.READ_ONLY)
    )
