"""A chain's workspace, and the interface of a compiled program.

A move goes through up to four steps:

1. `screen` only reads. It gives the change of each output that needs no writing, and a lower bound
   on the weighted change of them all.
2. `write_move` writes the move into `new`, while `old` keeps the cells as they were.
3. `update` follows it through the later cells, and completes `trial`; failing that, `recompute`.
4. `keep_or_undo` makes `new` and `old` equal again, after `commit` if the move is kept.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from torchopt.compiler.changes import LISTED, REVERSAL, TWO, Move
from torchopt.compiler.passes.constraints import Limit
from torchopt.compiler.routines import opaque
from torchopt.kernels.erasure import erasing
from torchopt.kernels.jit import device_function, kept, method, outlined_method
from torchopt.kernels.lanes import Array, i64, lane, lanes, sync, u64

DONE, REFUSED, RECOMPUTE = range(3)  # how an evaluation ended

METHODS = {  # of a program, with their parameters
    "screen": ("work", "move"),
    "update": ("work", "span", "allowance"),
    "commit": ("work", "move", "span"),
    "recompute": ("work", "allowance", "is_refresh"),
}

Span = tuple[int, int, int]  # the first and last site that a move may have changed, and their step
Touched = tuple[int, int, int]  # the length of the log, and a range of cells that are not in it


class Work(NamedTuple):
    """One chain's arrays.

    Attributes:
        new: The cells: first the sites of the state, and then each stage's results.
        old: The cells before the move that is being tried.
        table: The change that each label of each site would make, for outputs that have a table.
        log: The changed cells of the stages that are followed cell by cell, each once.
        marks: Flags the cells that are in the log.
        lost: Flags the maxima whose largest term may have fallen.
        bounds: The length of the log, and then where each stage's part of it starts.
        totals: The outputs: the objective, and then each constraint's violation.
        trial: The outputs after the move.
        weights: What each output counts for.
        factors: What each entry of each constraint counts for within its violation.
        excess: Each such entry's part of its violation, as of the last refresh.
    """

    new: Array
    old: Array
    table: Array
    log: Array
    marks: Array
    lost: Array
    bounds: Array
    totals: Array
    trial: Array
    weights: Array
    factors: Array
    excess: Array


class Expense(NamedTuple):
    """Says what one of the user's lines costs a move, how it is computed, and what may help."""

    origin: str
    cost: float
    method: str
    advice: str = ""


@dataclass(frozen=True)
class Compiled:
    """A program, and what its chains need.

    Costs are in rough numbers of additions on a CPU.

    Attributes:
        program: A NamedTuple with the methods below.
        dtype: That of the cells.
        cells: Their number.
        limits: One for each constraint.
        screen_costs: The cost of `screen`, for each kind of move.
        update_costs: That of the other steps, likewise; for a long move, at most.
        refresh_cost: The cost of computing everything.
        epsilon: That of the floats which the user's functions compute with, or 0.
        table: The length of a chain's table.
        logs: How many stages are followed cell by cell.
        is_serial: Whether one thread must run a chain, rather than a warp.
        expenses: Where a move's time goes.
    """

    program: Any
    dtype: torch.dtype
    cells: int
    limits: list[Limit]
    screen_costs: list[float]
    update_costs: list[float]
    refresh_cost: float
    epsilon: float
    table: int = 0
    logs: int = 0
    is_serial: bool = False
    expenses: list[Expense] = field(default_factory=list)


@method
def screen(program: Any, work: Work, move: Move) -> tuple[float, tuple[float, ...]]:
    """Return a lower bound on the move's weighted change, and each output's part that is known."""
    return program.screen(work, move)


@method
def update(program: Any, work: Work, span: Span, allowance: float) -> tuple[int, Touched]:
    """Add the rest of a written move's change to `trial`, and return how that ended.

    It gives up as soon as the weighted change must exceed `allowance`.
    """
    return program.update(work, span, allowance)


@outlined_method
def recompute(program: Any, work: Work, allowance: float, is_refresh: bool) -> tuple[int, Touched]:
    """Compute `trial` from the state alone. A refresh also fills `table` and `excess`."""
    return program.recompute(work, allowance, is_refresh)


@method
def commit(program: Any, work: Work, move: Move, span: Span) -> None:
    """Learn that a move is kept, while `old` still holds the cells before it."""
    program.commit(work, move, span)


@erasing(screen, update, commit, recompute)
def with_program_erased(job: Any, examples: Any) -> Any:
    """Return a job whose first field is a program, such that code for it serves any program."""
    return job


@kept
def write_move(new: Array, old: Array, move: Move, sites: Array, values: Array) -> Span:
    """Make a move in `new`. `sites` and `values` hold the entries of a listed one."""
    kind, a, b, u, v = move
    first, last = min(a, b), max(a, b)
    sync()
    if kind <= TWO:
        new[u64(a)], new[u64(b)] = u, v
    elif kind == REVERSAL:
        for site in range(a + lane(), b + 1, lanes()):
            new[u64(site)] = old[u64(a + b - site)]
    elif kind == LISTED:
        first, last = len(new), -1
        for k in range(a):
            new[u64(sites[u64(k)])] = values[u64(k)]
            first, last = min(first, sites[u64(k)]), max(last, sites[u64(k)])
    else:
        shift, length = i64(u), b - a + 1
        for site in range(a + lane(), b + 1, lanes()):
            new[u64(site)] = old[u64(site + shift - length * (site + shift > b))]
    sync()
    return first, last, max(last - first, 1) if kind <= TWO else 1


@kept
def keep_or_undo(
    target: Array, source: Array, log: Array, marks: Array, span: Span, touched: Touched
) -> None:
    """Copy all that a move has changed from `source` to `target`, and empty the log."""
    (first, last, step), (count, start, stop) = span, touched
    sync()
    if step > 1 or first == last:
        target[u64(first)], target[u64(last)] = source[u64(first)], source[u64(last)]
    else:
        copy_range(target, source, first, last + 1)
    copy_range(target, source, start, stop)
    entry = lane()
    while entry < count:
        cell = u64(log[u64(entry)])
        target[cell], marks[cell], entry = source[cell], 0, opaque(entry + lanes())
    sync()


@device_function
def copy_range(target: Array, source: Array, start: int, stop: int) -> None:
    """Copy the entries from `start` up to `stop`, with all the lanes."""
    for k in range(start + lane(), stop, lanes()):
        target[u64(k)] = source[u64(k)]
