"""Passes that each rewrite the graph in one way, and the order in which they run."""

from torchopt.compiler.graph import Graph
from torchopt.compiler.passes.bounds import find_bounds
from torchopt.compiler.passes.constraints import Limit, measure_violations
from torchopt.compiler.passes.families import merge_families
from torchopt.compiler.passes.inlining import drop_unread, inline_assignments, store_dear_terms
from torchopt.compiler.passes.rounding import relax_rounding
from torchopt.compiler.passes.scans import fuse_scans, write_as_scans
from torchopt.compiler.passes.sparsity import drop_padding, look_up_one_hots
from torchopt.compiler.passes.totals import flatten_totals


def simplify(graph: Graph, weighs_entries: bool) -> list[Limit]:
    """Rewrite a traced graph so that a move costs little, and describe its constraints."""
    drop_unread(graph)
    relax_rounding(graph)
    find_bounds(graph)
    limits = measure_violations(graph, weighs_entries)
    flatten_totals(graph)
    drop_unread(graph)
    merge_families(graph)
    inline_assignments(graph)
    look_up_one_hots(graph)
    drop_padding(graph)
    if not graph.stages[0].bounds.is_whole:  # or else tables do better
        store_dear_terms(graph)
    write_as_scans(graph)
    fuse_scans(graph)
    return limits
