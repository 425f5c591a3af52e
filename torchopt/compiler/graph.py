"""The stages of a traced function, in the order in which they are computed."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

import numpy as np

from torchopt.compiler.changes import Domain
from torchopt.compiler.errors import NotCompilableError
from torchopt.compiler.expressions import Array, Expression, apply, cells, constant, literal
from torchopt.compiler.ops import ADD, CELL, CELL_AT, LARGER

Shape = tuple[int, ...]
MOST_NODES = 96  # a larger expression is stored in cells, so that the code stays short
MOST_ENTRIES = 60_000_000  # in the leaves; each takes about 50 bytes while it is compiled


class Kind(Enum):
    """How a stage turns its terms into its cells."""

    STATE = auto()  # it has no terms: its cells are the sites
    ASSIGN = auto()  # each term is one cell
    SUM = auto()
    MAX = auto()
    CUMSUM = auto()  # along lines; a pass turns this and the next into a scan
    CUMMAX = auto()
    SCAN = auto()  # its groups advance in step, and a term may read the cells before its own
    SORT = auto()  # along lines; the sorted values, and then their places in the line
    LOG_DET = auto()  # of square matrices; the signs, the logarithms, and room for one matrix
    EXCESS = auto()  # it has no cells: it reports each entry of a constraint


# A shorter reduction is cheaper to compute again than to follow. A maximum is dearer to follow.
MOST_UNROLLED = {Kind.SUM: 4, Kind.MAX: 10}


class Bounds(NamedTuple):
    """What is known of some values in every state."""

    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False
    may_be_nan: bool = True

    @property
    def size(self) -> float:
        """The largest magnitude."""
        return max(abs(self.low), abs(self.high))

    @property
    def is_finite(self) -> bool:
        """Whether no value is infinite or NaN."""
        return self.size < math.inf and not self.may_be_nan

    @staticmethod
    def hull(parts: "list[Bounds]") -> "Bounds":
        """Return bounds that hold for all the parts."""
        low, high, is_whole, may_be_nan = zip(*parts, strict=True)
        return Bounds(min(low), max(high), all(is_whole), any(may_be_nan))


@dataclass(frozen=True, eq=False)
class Terms:
    """A group of `count` values of one form.

    Each goes to the cell that `target` gives, counted from the first of its stage. `origin` is the
    user's file and line.
    """

    value: Expression
    target: Expression
    count: int
    origin: str = ""

    @property
    def whole(self) -> Expression:
        """Both expressions as one, to walk through."""
        return self.value + self.target

    def changed(self, change: Callable[[Expression], Expression]) -> "Terms":
        """Apply `change` to both expressions at once, so that they keep their common parts."""
        value, target = change(self.whole).operands
        return replace(self, value=value, target=target)

    def taken(self, rows: Array) -> "Terms":
        """Return the terms with these numbers."""
        return replace(self.changed(lambda whole: whole.taken(rows)), count=len(rows))

    def form(self) -> Hashable:
        """Return a key that is equal for groups which `joined` can take."""
        return self.whole.form()

    @staticmethod
    def joined(alike: "list[Terms]") -> "Terms":
        """Return groups of one form as one group."""
        wholes = [terms.whole for terms in alike]
        twins = {nodes[0]: nodes for nodes in zip(*map(Expression.nodes, wholes), strict=True)}

        def join(node: Expression) -> Expression:
            parts = [twin.entries for twin in twins.get(node, ())]
            if node.operands or all(not part.ndim and part == node.entries for part in parts):
                return node
            columns = map(np.broadcast_to, parts, (terms.count for terms in alike))
            return replace(node, entries=np.concatenate(list(columns)))

        value, target = (wholes[0].rewritten(join) if alike[1:] else wholes[0]).operands
        return Terms(value, target, sum(terms.count for terms in alike), alike[0].origin)


@dataclass(eq=False)
class Stage:
    """Some consecutive cells, and the terms that they are computed from.

    Only a scan, or a sum of one cell, has several groups. `line` is the number of consecutive
    terms that are accumulated, sorted or factorised together.
    """

    kind: Kind
    cells: range
    is_real: bool
    groups: list[Terms] = field(default_factory=list)
    line: int = 1
    bounds: Bounds = field(default_factory=Bounds)


class Graph:
    """The state, and each stage after those that it reads.

    Attributes:
        outputs: Sums of one cell each: the objective, and then each constraint's violation.
        origin: The user's file and line that is being traced.
        products: How many terms come from matrix products.
        epsilon: That of the least precise floats that the function computed with.
        largest: The largest finite float that it computed with, for the state that was traced.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, self.sites = domain, len(domain.low)
        is_whole = bool(domain.is_whole.all())
        bounds = Bounds(float(domain.low.min()), float(domain.high.max()), is_whole, False)
        self.stages = [Stage(Kind.STATE, range(self.sites), not is_whole, bounds=bounds)]
        self.outputs: list[Stage] = []
        self.origin, self.products, self.epsilon, self.largest = "", 0, 0.0, 0.0
        self._entries, self._stops = 0, np.zeros(0, np.int64)

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.stages[-1].cells.stop

    def require_room(self, count: int, columns: int) -> None:
        """Refuse `count` more terms with so many leaves, before any memory is taken for them."""
        if self._entries + count * columns > MOST_ENTRIES:
            raise NotCompilableError(f"it has too many terms: {count:,} at {self.origin}")

    def add(self, kind: Kind, terms: Terms, shape: Shape, line: int = 1) -> Expression:
        """Add a stage, and return the expression that reads it."""
        self.require_room(terms.count, columns := len(terms.value.columns()))
        self._entries += terms.count * columns
        terms = replace(terms, origin=terms.origin or self.origin)
        span = range(self.size, self.size + math.prod(shape))
        self.stages.append(Stage(kind, span, terms.value.is_real, [terms], line))
        return cells(np.arange(span.start, span.stop).reshape(shape or (1,)), terms.value.is_real)

    def stored(self, value: Expression, shape: Shape) -> Expression:
        """Return `value` as a leaf of cells."""
        if value.op is CELL and value.entries.shape == (shape or (1,)):
            return value
        count = math.prod(shape)
        terms = Terms(value.flattened(shape), constant(np.arange(count)), count)
        return self.add(Kind.ASSIGN, terms, shape)

    def reduce(self, kind: Kind, value: Expression, shape: Shape, dims: list[int]) -> Expression:
        """Return the sum or maximum over `dims`, with one dimension left for all the others."""
        lines, (count, length) = _in_lines(value, shape, dims)
        is_short = 0 < length <= min(MOST_UNROLLED[kind], MOST_NODES / len(value.nodes()))
        if is_short and (count > 1 or kind is Kind.MAX):
            parts = (lines.taken((slice(None), k)) for k in range(length))
            return reduce(lambda a, b: apply(ADD if kind is Kind.SUM else LARGER, a, b), parts)
        targets = constant(np.arange(count).repeat(length))
        terms = Terms(lines.flattened((count, length)), targets, count * length)
        return self.add(kind, terms, (count,), length)

    def along(self, kind: Kind, value: Expression, shape: Shape, dim: int) -> Expression:
        """Return the running sum, running maximum or sorted order along `dim`."""
        lines, (count, length) = _in_lines(value, shape, [dim])
        terms = Terms(lines.flattened((count, length)), literal(0), count * length)
        halves = (2,) if kind is Kind.SORT else ()
        result = self.add(kind, terms, (*halves, *shape[:dim], *shape[dim + 1 :], length), length)
        return result.moved(lambda entries: np.moveaxis(entries, -1, len(halves) + dim))

    def stage_numbers(self, numbers: Array) -> Array:
        """Return the place in `stages` of the stage that each of these cells belongs to."""
        if len(self._stops) != len(self.stages):
            self._stops = np.array([stage.cells.stop for stage in self.stages])
        return np.searchsorted(self._stops, numbers, side="right")

    def owners(self, numbers: Array) -> list[Stage]:
        """List in order the stages that these cells belong to."""
        if not numbers.size:
            return []
        first, last = self.stage_numbers(np.array([numbers.min(), numbers.max()]))
        present = [first] if first == last else np.unique(self.stage_numbers(np.unique(numbers)))
        return [self.stages[number] for number in present]

    def sources(self, *groups: Terms) -> list[Stage]:
        """List in order the stages that the terms may read."""
        read = (numbers for terms in groups for numbers in cells_read(terms.whole))
        found = {stage for numbers in read for stage in self.owners(numbers)}
        return sorted(found, key=lambda stage: stage.cells.start)

    def rearrange(self, stages: dict[Stage, Array], aliases: Array | None = None) -> None:
        """Keep only these stages, in this order, and number their cells afresh.

        Each comes with the present numbers of its cells. A read of cell `k` becomes one of
        `aliases[k]`.
        """
        numbers, size = np.zeros(self.size, np.int64), 0
        for stage, present in stages.items():
            stage.cells, size = range(size, size + len(present)), size + len(present)
            numbers[present] = np.arange(stage.cells.start, size)
        numbers = numbers if aliases is None else numbers[aliases]
        tables: dict[int, tuple[Array, Array]] = {}

        def renumbered(node: Expression) -> Expression:
            if node.op is CELL_AT:
                table = np.asarray(node.operands[0].table)
                new = tables.setdefault(id(table), (table, numbers[table]))[1]
                return replace(node, operands=(replace(node.operands[0], table=new),))
            return replace(node, entries=numbers[node.entries]) if node.op is CELL else node

        for stage in stages:
            rewrite(stage, renumbered)
        self.stages, self._stops = list(stages), np.zeros(0, np.int64)

    def reorder(self, stages: list[Stage], aliases: Array | None = None) -> None:
        """Keep only these stages, in this order."""
        self.rearrange({stage: numbers_of(stage) for stage in stages}, aliases)


def numbers_of(*stages: Stage) -> Array:
    """Return the numbers of all the cells of these stages."""
    return np.concatenate([np.arange(stage.cells.start, stage.cells.stop) for stage in stages])


def cells_read(value: Expression) -> list[Array]:
    """List the numbers of the cells that an expression may read, leaf by leaf."""
    anywhere = [np.asarray(node.operands[0].table) for node in value.find(CELL_AT)]
    return [leaf.entries for leaf in value.find(CELL)] + anywhere


def rewrite(stage: Stage, change: Callable[[Expression], Expression]) -> None:
    """Apply `change` to each part of each of the stage's terms."""

    def changed(terms: Terms) -> Terms:
        seen: dict[Expression, Expression] = {}

        def once(node: Expression) -> Expression:
            return seen[node] if node in seen else seen.setdefault(node, change(node))

        return replace(
            terms, value=terms.value.rewritten(once), target=terms.target.rewritten(once)
        )

    stage.groups = list(map(changed, stage.groups))


def _in_lines(value: Expression, shape: Shape, dims: list[int]) -> tuple[Expression, Shape]:
    """Arrange the elements as a matrix with `dims` along its rows, and return its shape too."""
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    size = tuple(math.prod(shape[dim] for dim in side) for side in (kept, dims))
    return value.moved(
        lambda x: np.broadcast_to(x, shape).transpose(kept + dims).reshape(size)
    ), size
