"""A small typed language of scalars and loops, which `render` turns into Python.

Generated code is made of *links*: short blocks whose numbers are *fields*, read at run time. Links
that differ only in their fields have one form, and can share their code.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchopt.compiler import ops
from torchopt.compiler.ops import Op, Type

VARIABLE, LITERAL, FIELD, LOAD = Op("variable"), Op("literal"), Op("field"), Op("load")
NOT = Op("(not {0})", result=Type.BOOL)
ROUNDED_PRODUCT = Op("times({0}, {1})")
ADD_IN_ANY_ORDER = Op("add_in_any_order({0}, {1})")
LANE, LANES, SYNC = (Op(f"{name}()", result=Type.INT) for name in ("lane", "lanes", "sync"))
LANE_SUM, LANE_MAX = Op("lane_sum({0})"), Op("lane_max({0})")
ADD_AT = Op("add_at({0}, {1}, {2})", result=Type.INT)

_LOGICAL = {ops.AND: ops.AND, ops.OR: ops.OR, ops.XOR: ops.XOR, ops.MULTIPLY: ops.AND}


@dataclass(frozen=True)
class Scalar:
    """A typed value: a variable, a literal, a field, an entry of an array, or an operation.

    `label` is the name of a variable or array, the value of a literal, or the number of a field. A
    variable with a number for its name belongs to one link.
    """

    op: Op
    type: Type
    operands: tuple["Scalar", ...] = ()
    label: Any = None

    def to(self, wanted: Type) -> "Scalar":
        """Convert it to another type."""
        if wanted is self.type:
            return self
        if self.op is LITERAL:
            return scalar((bool, int, float)[wanted.value](self.label))
        if wanted is Type.BOOL:
            return self.differs(0)
        return Scalar(ops.TO_INT if wanted is Type.INT else ops.TO_REAL, wanted, (self,))

    def equals(self, other: Any) -> "Scalar":
        """Compare it with another value at run time."""
        return call(ops.EQUAL, self, other)

    def differs(self, other: Any) -> "Scalar":
        """Compare it with another value at run time."""
        return call(ops.UNEQUAL, self, other)

    def __add__(self, other: Any) -> "Scalar":
        return self if other == 0 else call(ops.ADD, self, other)

    def __sub__(self, other: Any) -> "Scalar":
        return call(ops.SUBTRACT, self, other)

    def __mul__(self, other: Any) -> "Scalar":
        return self if other == 1 else call(ops.MULTIPLY, self, other)

    def __truediv__(self, other: Any) -> "Scalar":
        return call(ops.DIVIDE, self, other)

    def __lt__(self, other: Any) -> "Scalar":
        return call(ops.LESS, self, other)

    def __le__(self, other: Any) -> "Scalar":
        return call(ops.AT_MOST, self, other)

    def __gt__(self, other: Any) -> "Scalar":
        return call(ops.LESS, other, self)

    def __and__(self, other: Any) -> "Scalar":
        return call(ops.AND, self, other)

    def __or__(self, other: Any) -> "Scalar":
        return call(ops.OR, self, other)

    def __invert__(self) -> "Scalar":
        return Scalar(NOT, Type.BOOL, (self,))


# A step of 1, for a loop that is too short or too irregular to be worth unrolling or vectorising.
SHORT = Scalar(Op("1"), Type.INT)


def scalar(value: Any) -> Scalar:
    """Return a Python number as a literal, and a `Scalar` as it is."""
    if isinstance(value, Scalar):
        return value
    kind = {bool: Type.BOOL, int: Type.INT, float: Type.REAL}[type(value)]
    return Scalar(LITERAL, kind, label=value)


def variable(name: str, kind: Type = Type.INT) -> Scalar:
    """Return a variable or parameter that all the links of a function share."""
    return Scalar(VARIABLE, kind, label=name)


def call(op: Op, *given: Any) -> Scalar:
    """Apply an operation, after converting its operands to one type."""
    operands = [*map(scalar, given)]
    condition = [operands.pop(0).to(Type.BOOL)] if op is ops.WHERE else []
    widest = Type(max((operand.type.value for operand in operands), default=1))
    if widest is Type.BOOL and op in _LOGICAL:
        return Scalar(_LOGICAL[op], Type.BOOL, tuple(operands))
    common = Type.REAL if Type.REAL in (widest, op.result) else Type.INT
    op = ROUNDED_PRODUCT if op is ops.MULTIPLY and common is Type.REAL else op
    return Scalar(op, op.result or common, (*condition, *(each.to(common) for each in operands)))


def pick(condition: Scalar, a: Any, b: Any) -> Scalar:
    """Choose between two values without a branch."""
    return call(ops.WHERE, condition, a, b)


def invoke(op: Op, *arguments: Any) -> Scalar:
    """Call a device function, whose arguments may be arrays and keep their types."""
    operands = (each.whole if isinstance(each, Buffer) else scalar(each) for each in arguments)
    return Scalar(op, op.result or Type.REAL, tuple(operands))


@dataclass(frozen=True)
class Buffer:
    """An array that is the field `name` of the parameter `owner`."""

    owner: str
    name: str
    type: Type

    @property
    def whole(self) -> Scalar:
        """The array itself, to pass to a device function."""
        return Scalar(VARIABLE, self.type, label=self)

    def __getitem__(self, index: Any) -> Scalar:
        return Scalar(LOAD, self.type, (scalar(index).to(Type.INT),), self)


@dataclass(frozen=True)
class Assign:
    """Sets a variable or an entry of an array. Without a target, it only makes a call."""

    target: Scalar | None
    value: Scalar


@dataclass(frozen=True)
class Loop:
    """Counts from `start` up to `stop`. Only with a literal step of 1 can it be vectorised."""

    index: Scalar
    start: Scalar
    stop: Scalar
    step: Scalar
    body: "Block"


@dataclass(frozen=True)
class If:
    """Runs `body` if the condition holds."""

    condition: Scalar
    body: "Block"


@dataclass(frozen=True)
class Leave:
    """Returns these values from the function, or with None ends the innermost loop."""

    values: tuple[Any, ...] | None


Block = tuple[Assign | Loop | If | Leave, ...]


class Link(NamedTuple):
    """A block of code, and the values of its fields."""

    form: Block
    fields: list[float]


class Function(NamedTuple):
    """A method of a program, which runs its links in order."""

    name: str
    links: list[Link]


class Code:
    """Builds one link, for a chain that has so many `lanes`."""

    def __init__(self, lanes: int = 1) -> None:
        self.lanes, self._variables = lanes, 0
        self.top: list[Any] = []
        self.block = self.top  # the innermost one that is open
        self._fields: list[float] = []

    def link(self) -> Link:
        """Return what has been built."""
        return Link(tuple(self.top), self._fields)

    def field(self, value: float, kind: Type = Type.INT) -> Scalar:
        """Return a number that is data, so that changing it does not change the code."""
        self._fields.append(int(value) if kind is Type.INT else float(value))
        return self.let(Scalar(FIELD, kind, label=len(self._fields) - 1), self.top)

    def let(self, value: Any, block: list[Any] | None = None) -> Scalar:
        """Compute a value into a new variable; by default, in the innermost block."""
        target = self._variable(scalar(value).type)
        (self.block if block is None else block).append(Assign(target, scalar(value)))
        return target

    def set(self, target: Scalar, value: Any) -> None:
        """Assign to a variable or an entry of an array."""
        self.block.append(Assign(target, scalar(value).to(target.type)))

    def do(self, op: Op, *arguments: Any) -> None:
        """Call a device function for its effect."""
        self.block.append(Assign(None, invoke(op, *arguments)))

    def add_to(self, array: Buffer, index: Scalar, value: Scalar) -> None:
        """Add to an entry that other lanes may add to at once."""
        if self.lanes > 1:
            self.do(ADD_AT, array, index, value.to(array.type))
        else:
            self.set(array[index], array[index] + value)

    def sync(self) -> None:
        """Wait for the other lanes, and see what they wrote."""
        if self.lanes > 1:
            self.do(SYNC)

    def across_lanes(self, op: Op, value: Scalar) -> Scalar:
        """Combine a value of every lane, by `LANE_SUM` or `LANE_MAX`."""
        return self.let(call(op, value)) if self.lanes > 1 else value

    def leave(self, *values: Any) -> None:
        """Return from the function, or with no values end the innermost loop."""
        self.block.append(Leave(values or None))

    @contextmanager
    def when(self, condition: Scalar | None) -> Iterator[None]:
        """Run the block if the condition holds, or always if there is none."""
        if condition is None:
            yield
            return
        with self.within([]) as body:
            yield
        self.block.append(If(condition.to(Type.BOOL), tuple(body)))

    def in_one_lane(self) -> Any:
        """Run the block in the first lane alone."""
        return self.when(call(LANE).equals(0) if self.lanes > 1 else None)

    @contextmanager
    def loop(
        self, start: Any, stop: Any, step: Any = 1, is_shared: bool = False
    ) -> Iterator[Scalar]:
        """Run the block for each index. The lanes divide a shared loop among them."""
        if is_shared and self.lanes > 1:
            start, step = call(LANE) + start, call(LANES)
        index = self._variable(Type.INT)
        with self.within([]) as body:
            yield index
        self.block.append(Loop(index, scalar(start), scalar(stop), scalar(step), tuple(body)))

    @contextmanager
    def within(self, block: list[Any]) -> Iterator[list[Any]]:
        """Add to another block for a while."""
        outer, self.block = self.block, block
        yield self.block
        self.block = outer

    def _variable(self, kind: Type) -> Scalar:
        self._variables += 1
        return Scalar(VARIABLE, kind, label=self._variables)
