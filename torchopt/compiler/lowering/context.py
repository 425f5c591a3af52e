"""What all the links of one program share: its arrays, its variables and its layouts of terms."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from torchopt.compiler import ops
from torchopt.compiler.expressions import product, split_coefficient
from torchopt.compiler.graph import Stage, Terms
from torchopt.compiler.loops import (
    ADD_AT,
    ADD_IN_ANY_ORDER,
    SHORT,
    Buffer,
    Code,
    Link,
    Scalar,
    call,
    invoke,
    scalar,
    variable,
)
from torchopt.compiler.lowering import layouts
from torchopt.compiler.lowering.pools import Data
from torchopt.compiler.lowering.runs import type_of
from torchopt.compiler.ops import Type
from torchopt.compiler.passes.bounds import Intervals
from torchopt.compiler.plan import Plan
from torchopt.compiler.sides import Side, sides_of

LOG, MARKS, LOST, BOUNDS = (
    Buffer("work", name, Type.INT) for name in ("log", "marks", "lost", "bounds")
)
TABLE, TOTALS, TRIAL, WEIGHTS, EXCESS = (
    Buffer("work", name, Type.REAL) for name in ("table", "totals", "trial", "weights", "excess")
)

FIRST, LAST, STEP = map(variable, ("first", "last", "step"))  # the span of the move
COUNT = variable("count")  # of the cells in the log
START, STOP = variable("start"), variable("stop")  # the cells that are copied as a block
BEGIN, END = variable("begin"), variable("end")  # the terms that a scan or sort must compute
TOTAL = variable("total", Type.REAL)  # this lane's part of a sum of one cell
ROOM = variable("room", Type.REAL)  # how much more the weighted outputs may rise
IS_UNSOUND = variable("is_unsound", Type.BOOL)  # an infinite term was taken out of a sum


class Context:
    """Collects the links of a program, whose cells have the type `cell_type`."""

    def __init__(self, plan: Plan, cell_type: Type) -> None:
        self.plan, self.graph, self.data = plan, plan.graph, Data.empty()
        self.new, self.old = (Buffer("work", name, cell_type) for name in ("new", "old"))
        self.after, self.before = self.new.__getitem__, self.old.__getitem__
        self.intervals = Intervals(plan.graph)
        self.is_hot = True  # whether the links run often enough to be worth vectorising
        self._links: list[Link] = []
        self.in_order = cache(partial(layouts.in_order, self.data, plan.lanes))
        self.by_target = cache(partial(layouts.by_target, self.data))
        self.by_source = partial(layouts.by_source, self.data)
        self.without_weight = cache(_without_weight)

    @contextmanager
    def link(self) -> Iterator[Code]:
        """Build the next link."""
        yield (code := Code(self.plan.lanes))
        if code.top:
            self._links.append(code.link())

    def take_links(self) -> list[Link]:
        """Return the links that were built since the last call."""
        links, self._links = self._links, []
        return links

    def sides(self, terms: Terms) -> list[Side] | list[None]:
        """List the sides of the terms that get a loop each, or None for one loop over all."""
        return (self.plan.lanes == 1 and sides_of(terms)) or [None]

    @contextmanager
    def each_changed(self, code: Code, source: Stage, is_shared: bool = False) -> Iterator[Scalar]:
        """Loop over the changed cells of the state, or of a stage that has a log."""
        if source is self.plan.state:
            with code.loop(FIRST, LAST + 1, STEP) as site, code.when(self.is_changed(site)):
                yield site
            return
        place = code.field(self.plan.logged[source])
        start, stop = code.let(BOUNDS[place]), code.let(BOUNDS[place + 1])
        with code.loop(start, stop, SHORT, is_shared) as entry:
            cell = code.let(LOG[entry])
            with code.when(self.is_changed(cell)):
                yield cell

    def is_changed(self, cell: Scalar) -> Scalar:
        """Return whether the move has changed a cell."""
        return self.new[cell].differs(self.old[cell])

    def log(self, code: Code, stage: Stage, cell: Scalar, is_changed: Scalar) -> None:
        """List a cell if it has changed and is not listed yet, when its stage has a log."""
        if stage not in self.plan.logged:
            return
        if code.lanes > 1:
            with code.when(is_changed), code.when(invoke(ADD_AT, MARKS, cell, 1).equals(0)):
                code.set(LOG[invoke(ADD_AT, BOUNDS, 0, 1)], cell)
            return
        flag, mark = code.let(is_changed.to(Type.INT)), code.let(MARKS[cell])
        code.set(LOG[COUNT], cell)  # without a branch, which would be hard to predict
        code.set(COUNT, COUNT + (mark < flag))
        code.set(MARKS[cell], mark | flag)

    def log_range(self, code: Code, stage: Stage, start: Scalar, stop: Scalar) -> None:
        """List the changed cells in a range, when their stage has a log."""
        if stage in self.plan.logged:
            code.sync()
            with code.loop(start, stop, SHORT, is_shared=True) as cell:
                self.log(code, stage, cell, self.is_changed(cell))

    @contextmanager
    def summing(self, code: Code, terms: Terms, total: Scalar) -> Iterator[tuple[Terms, Any]]:
        """Add to `total` what the block passes to a function, times the terms' common weight.

        The block gets the terms without that weight, and the function.
        """
        weight, terms = self.without_weight(terms)
        running = code.let(scalar(0).to(type_of(terms.value)))
        yield terms, lambda value: code.set(running, added(code, running, value))
        code.set(total, total + code.field(weight, Type.REAL) * running)


def added(code: Code, running: Scalar, term: Scalar) -> Scalar:
    """Return a running sum with one more term."""
    is_free = running.type is Type.REAL and code.lanes == 1
    return call(ADD_IN_ANY_ORDER if is_free else ops.ADD, running, term)


def _without_weight(terms: Terms) -> tuple[float, Terms]:
    weight, factors = split_coefficient(terms.value)
    if weight.entries.ndim:
        return 1.0, terms
    return float(weight.entries), Terms(product(factors), terms.target, terms.count, terms.origin)
