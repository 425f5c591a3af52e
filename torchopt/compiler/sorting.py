"""The kernel of a "sort" stage, which keeps each line's values in order, with their places."""

from typing import Any

from torchopt.kernels.lanes import Array, u64
from torchopt.kernels.rules import routine, rule

NEARLY_SORTED = 16  # descents, up to which insertion alone is quickest


@routine
def sort_line(cells: Array, first: int, length: int, to_places: int) -> None:
    """Shell's sort, of values from `first` and of their places, `to_places` cells further on."""
    descents = 0
    for cell in range(first + 1, first + length):
        descents += not cells[u64(cell - 1)] <= cells[u64(cell)]
    gap = length if descents > NEARLY_SORTED else 2
    while gap > 1:
        gap = gap // 3 + 1
        for cell in range(first + gap, first + length):
            value, place, hole = cells[u64(cell)], cells[u64(cell + to_places)], cell
            while hole >= first + gap:
                other, its_place = cells[u64(hole - gap)], cells[u64(hole - gap + to_places)]
                if not _precedes(value, place, other, its_place):
                    break
                cells[u64(hole)], cells[u64(hole + to_places)] = other, its_place
                hole -= gap
            cells[u64(hole)], cells[u64(hole + to_places)] = value, place


@rule
def _precedes(a: Any, place_of_a: Any, b: Any, place_of_b: Any) -> bool:
    """As in PyTorch's stable sort, which puts NaN last."""
    if (a > b) | (a < b):
        return a < b
    return place_of_a < place_of_b if (a != a) == (b != b) else b != b
