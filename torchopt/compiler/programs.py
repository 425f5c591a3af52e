"""What the Metropolis loop asks of a program, and how generated code is loaded.

A chain's `work` is the tuple `(new, old, marks, log, table, trial, bounds, totals)`. Its state
is the start of `new`. `totals` has its energy and then each constraint's violation, and `trial`
receives the same for the move that is tried. The other arrays are the program's own.
"""

import linecache
import math
import os
import re
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchopt.kernels import lanes
from torchopt.kernels.draws import below, draw
from torchopt.kernels.lanes import Array
from torchopt.kernels.rules import method, routine, rule
from torchopt.runtime.digest import digest

Work = tuple[Array, ...]
Position = tuple[int, int, int, int, float]  # a chain's key, step, last step, site and beta
LIBRARIES = (  # the folders of code that is not the user's
    *(sysconfig.get_path(name) for name in ("purelib", "stdlib")),
    f"{Path(__file__).parents[1]}{os.sep}",
)


class NotCompilableError(Exception):
    """Its message completes "the energy is not compiled, because"."""


@dataclass(frozen=True)
class Compiled:
    program: Any  # a NamedTuple with the methods below
    dtype: torch.dtype  # of `new`, `old` and `table`
    cells: int  # the length of `new` and `old`
    moves: float  # about how many different ones a state has
    shares: tuple[float, ...] = (1.0,)  # of each kind of move, at first
    table: int = 0
    stages: int = 0
    epsilon: float = 0.0  # of the floats that the user's own functions compute with


@method
def refresh(program: Any, work: Work) -> None:
    """Compute everything from the state."""
    program.refresh(work)


@method
def attempt(program: Any, work: Work, kind: int, site: int, bits: int) -> int:
    """Try a move, near `site` if it likes. The high 24 `bits` are not its to use.

    With constraints, `trial[0]` holds an energy above which the move is refused whatever they
    give. Most moves are, so it pays to find the energy first and then to leave them alone.

    Return how many cells it changed: 0 if it is no move, and -1 for all of them.
    """
    return program.attempt(work, kind, site, bits)


@method
def skip_refused(program: Any, work: Work, weights: Array, rises: Array, now: Position) -> int:
    """The next step whose move may be accepted, if the program can tell without `attempt`."""
    return program.skip_refused(work, weights, rises, now)


@method
def conclude(program: Any, work: Work, count: int, is_accepted: bool) -> None:
    """Keep the move that was tried, or take it back."""
    program.conclude(work, count, is_accepted)


@rule
def pick(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


@rule
def larger(a: Any, b: Any) -> Any:
    """NaN if either is, as in PyTorch."""
    return a if (a > b) | (a != a) else b


@rule
def smaller(a: Any, b: Any) -> Any:
    return a if (a < b) | (a != a) else b


@cache
def generated(source: str, name: str, **names: Any) -> Any:
    """The class `name` that `source` defines. It may use `names`, and what every rule uses."""
    scope = {**vars(lanes), "__name__": __name__, "math": math, "NamedTuple": NamedTuple}
    scope |= {each.__name__: each for each in (below, draw, larger, pick, routine, rule, smaller)}
    # Compiled code is linked by name, so unlike code must not share one.
    unique = digest(source, names)
    source = re.sub(rf"\b({name}|recompute_all)\b", rf"\1_{unique}", source)
    file = f"<{name}_{unique}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope := scope | names)
    return scope[f"{name}_{unique}"]
