"""Say, for each of the user's lines, how its terms follow a move and what that costs."""

from collections import defaultdict

from torchopt.compiler.changes import ONE, TWO
from torchopt.compiler.graph import Kind, Stage, Terms
from torchopt.compiler.ops import CELL_AT, CONSTANT
from torchopt.compiler.plan import IN_LINES, Method, Plan
from torchopt.compiler.workspace import Expense

SLIGHT_COST = 20  # additions; a single term that costs less is not listed
LOOP_STAGES = 4  # so many stages of one line come from a Python loop that was not rolled up

_NOUNS = {
    Kind.ASSIGN: "stored values",
    Kind.SUM: "terms of a sum",
    Kind.MAX: "terms of a minimum or maximum",
    Kind.SCAN: "steps of a scan",
    Kind.SORT: "sorted values",
    Kind.LOG_DET: "entries of a determinant",
}


def expenses(plan: Plan, on_paths: set[str]) -> list[Expense]:
    """List the expenses of a move of one or two sites, the largest first."""
    parts: dict[tuple[str, Kind, str], list[tuple[Stage, Terms, float]]] = defaultdict(list)
    for stage, methods in plan.methods.items():
        for terms, method, cost in zip(stage.groups, methods, plan.costs[stage], strict=True):
            if method is not Method.FIXED and (terms.count > 1 or cost > SLIGHT_COST):
                how = _how(plan, stage, method, terms.origin in on_paths)
                is_one_read = method is Method.TABLE and plan.graph.domain.kinds == {ONE}
                parts[terms.origin, stage.kind, how].append(
                    (stage, terms, 2 if is_one_read else cost)
                )
    found = [
        Expense(
            origin,
            sum(cost for _, _, cost in alike),
            f"{sum(terms.count for _, terms, _ in alike):,} {_NOUNS[kind]}, {how}",
            _advice(plan, [stage for stage, _, _ in alike], alike[0][1]),
        )
        for (origin, kind, how), alike in parts.items()
    ]
    return sorted(found, key=lambda expense: -expense.cost)


def _how(plan: Plan, stage: Stage, method: Method, is_path: bool) -> str:
    if stage.kind is Kind.SCAN:
        return "from the first that a move changes" if method is Method.CHANGED else "all each time"
    if stage.kind in IN_LINES:
        return "computed again where a move changes any"
    if method is Method.TABLE:
        return "read from a table of differences"
    if method is Method.READ_ONLY and max(plan.graph.domain.kinds) > TWO and is_path:
        return "only those at the ends of a move, without writing it"
    if method is Method.READ_ONLY:
        return "only those that a move changes, without writing it"
    return "only those that a move changes" if method is Method.CHANGED else "all each time"


def _advice(plan: Plan, stages: list[Stage], terms: Terms) -> str:
    stage = stages[0]
    method = plan.methods[stage][stage.groups.index(terms)]
    if len(set(stages)) >= LOOP_STAGES:
        return "a move runs through every round of this loop; use fewer rounds, or batched=False"
    if terms.whole.find(CELL_AT):
        return "the state indexes a tensor that also varies; index a constant, or use to.Rules"
    if stage.kind is Kind.MAX and terms.target.op is not CONSTANT:
        return "a minimum or maximum by labels cannot be followed; a sum by labels can"
    if stage.kind is Kind.SORT:
        return "sorting is slow; declare the order itself as a Permutation"
    if stage.kind is Kind.LOG_DET:
        return "each move factorises the matrix; to.Rules can use a rank-one update"
    if method is Method.ALL and stage.kind not in IN_LINES and terms.count > 1:
        return (
            "one move changes most of these terms; keep only those that matter, as a list of pairs"
        )
    return ""
