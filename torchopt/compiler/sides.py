"""Find the structure of terms that pair things off, such as the distances between points.

A *side* is the leaves that read one thing of the pair. While one side stays put, the other usually
goes through its cells in even steps, and a loop over such a *piece* can be vectorised.
"""

from collections import defaultdict

import numpy as np

from torchopt.compiler.expressions import Array
from torchopt.compiler.graph import Terms
from torchopt.compiler.ops import CELL, FUNCTIONS

LEAST_PIECE = 8  # the mean length, below which a loop for each piece does not pay
MOST_SIDES = 3  # a third may be a variable that all the terms read
SAMPLE = 2**14  # the first terms, from which the sides are told

Side = tuple[int, ...]  # the numbers of some of a group's leaves of cells


def sides_of(terms: Terms) -> list[Side]:
    """Group the leaves that stay put at the same terms. Return none if the pieces are short."""
    terms, by_pattern = terms.taken(np.arange(min(terms.count, SAMPLE))), defaultdict(list)
    for number, leaf in enumerate(terms.whole.find(CELL)):
        by_pattern[(np.diff(leaf.entries) == 0).tobytes()].append(number)
    is_paired = 1 < len(by_pattern) <= MOST_SIDES
    if not is_paired or even_pieces(terms, np.array([0, terms.count])) is None:
        return []
    return [tuple(side) for side in by_pattern.values()]


def is_vectorised(terms: Terms) -> bool:
    """Return whether the terms have sides, and call no function that takes one number at a time."""
    calls = {node.op for node in terms.value.nodes() if node.op.cost > FUNCTIONS["sqrt"].cost}
    return calls <= {FUNCTIONS["exp"]} and bool(sides_of(terms))


def even_pieces(terms: Terms, starts: Array) -> Array | None:
    """Cut runs wherever a leaf of cells takes an unusual step, unless that leaves them short.

    Like `starts`, the result lists where each begins, and then the number of terms.
    """
    if terms.count < LEAST_PIECE:
        return None
    is_start = np.zeros(terms.count + 1, bool)
    is_start[starts] = True
    for leaf in terms.whole.find(CELL):
        steps = np.diff(leaf.entries)
        is_start[1:-1] |= steps != np.median(steps)
    pieces = is_start.nonzero()[0]
    return pieces if terms.count >= LEAST_PIECE * (len(pieces) - 1) else None
