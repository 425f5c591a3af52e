"""Disjoint sets that many lanes may join at once.

`parents[k]` is never more than k, and a set's root is its least member. So the sets and their roots
do not depend on the order in which the lanes run (D. P. Playne and K. Hawick, "A new algorithm for
parallel connected-component labelling on GPUs", 2018).
"""

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import Array, i32, min_at, u32


@device_function
def root_of(parents: Array, member: int) -> int:
    """Return the root of a member's set, and shorten the path to it."""
    child, parent = i32(member), parents[u32(member)]
    above = parents[u32(parent)]
    while above != parent:
        min_at(parents, child, above)
        child, parent, above = parent, above, parents[u32(above)]
    return parent


@device_function
def unite(parents: Array, one: int, other: int) -> None:
    """Join the sets of two members."""
    a, b = root_of(parents, one), root_of(parents, other)
    while a != b:
        high, low = max(a, b), min(a, b)
        former = min_at(parents, high, low)
        # If another lane has just given `high` a parent, that parent must be joined too.
        a, b = low if former == high else former, low
