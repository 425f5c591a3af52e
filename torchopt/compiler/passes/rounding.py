"""Keep PyTorch's rounding only where it can change a result by more than rounding.

That is before a comparison, a floor or a sort. Elsewhere float32 is computed in float64, and a
division by a number becomes a product, so that a mean is still a weighted sum.
"""

from dataclasses import replace

from torchopt.compiler.expressions import Expression, constant
from torchopt.compiler.graph import Graph, Kind, Stage, cells_read
from torchopt.compiler.ops import CONSTANT, DIVIDE, TO_FLOAT32


def relax_rounding(graph: Graph) -> None:
    """Remove the rounding that no jump depends on."""
    strict: set[Stage] = set()
    for stage in reversed(graph.stages[1:]):
        (terms,) = stage.groups
        is_strict = stage in strict or stage.kind is Kind.SORT
        jumps = [node for node in terms.value.nodes() if node.op.jumps]
        roots = [terms.target, *([terms.value] if is_strict else jumps)]
        for root in roots:
            strict.update(owner for read in cells_read(root) for owner in graph.owners(read))
        kept = {node for root in roots for node in root.nodes()}
        stage.groups = [replace(terms, value=_relaxed(terms.value, kept))]


def _relaxed(value: Expression, kept: set[Expression]) -> Expression:
    new: dict[Expression, Expression] = {}
    for node in value.nodes():
        operands = tuple(new[operand] for operand in node.operands)
        if node in kept or not operands:
            new[node] = node
        elif node.op is TO_FLOAT32:
            new[node] = operands[0]
        elif node.op is DIVIDE and operands[1].op is CONSTANT and operands[1].entries.all():
            new[node] = operands[0] * constant(1 / operands[1].entries)
        else:
            new[node] = replace(node, operands=operands)
    return new[value]
