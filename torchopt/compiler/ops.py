"""The scalar operations that expressions and loops are made of."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from scipy import special


class Type(Enum):
    """The type of a scalar in generated code: bool, int64 or float64."""

    BOOL = 0
    INT = 1
    REAL = 2


@dataclass(frozen=True, eq=False)
class Op:
    """An operation on scalars.

    Attributes:
        source: How the renderer spells it, with a place for each operand.
        on_arrays: The same operation in NumPy.
        result: The type of its result, or None if that is the widest of its operands'.
        cost: Roughly how many additions it takes as long as.
        jumps: Whether a rounding error in an operand can change the result by a whole step.
    """

    source: str
    on_arrays: Callable[..., Any] | None = None
    result: Type | None = None
    cost: int = 1
    jumps: bool = False


def _comparison(sign: str, on_arrays: Callable[..., Any]) -> Op:
    return Op(f"({{0}} {sign} {{1}})", on_arrays, Type.BOOL, jumps=True)


def _within(index: Any, size: Any) -> Any:
    return np.clip(np.where(index < 0, index + size, index), 0, size - 1)


# Reads. A leaf of cells or constants holds an entry for each element of its tensor.
CELL, CONSTANT = Op("cell"), Op("constant")
LOOKUP = Op("lookup", cost=2)  # an entry of a constant table
CELL_AT = Op("cell_at", cost=2)  # the cell whose number is the operand
FACTOR = Op("factor")  # the weight of the constraints' entry whose number is the operand

ADD = Op("({0} + {1})", np.add)
SUBTRACT = Op("({0} - {1})", np.subtract)
MULTIPLY = Op("({0} * {1})", np.multiply)
SQUARE = Op("times({0}, {0})", np.square)
DIVIDE = Op("({0} / {1})", np.true_divide, Type.REAL, cost=5)
FLOOR_DIVIDE = Op("({0} // {1})", np.floor_divide, cost=12, jumps=True)
REMAINDER = Op("({0} % {1})", np.remainder, cost=12, jumps=True)
POWER = Op("({0} ** {1})", np.float_power, Type.REAL, cost=40)
ABS = Op("abs({0})", np.abs)
LARGER = Op("larger({0}, {1})", np.maximum)  # NaN if either is, as in PyTorch
SMALLER = Op("smaller({0}, {1})", np.minimum)
MAX = Op("pick({0} > {1}, {0}, {1})", np.maximum)  # of operands that cannot be NaN
MIN = Op("pick({0} < {1}, {0}, {1})", np.minimum)
WHERE = Op("pick({0}, {1}, {2})", np.where)

EQUAL, UNEQUAL = _comparison("==", np.equal), _comparison("!=", np.not_equal)
LESS, AT_MOST = _comparison("<", np.less), _comparison("<=", np.less_equal)
AND = Op("({0} & {1})", np.bitwise_and)
OR = Op("({0} | {1})", np.bitwise_or)
XOR = Op("({0} ^ {1})", np.bitwise_xor)
SHIFT_LEFT = Op("({0} << {1})", operator.lshift)
SHIFT_RIGHT = Op("({0} >> {1})", operator.rshift)

FLOOR = Op("np.floor({0})", np.floor, jumps=True)
CEIL = Op("np.ceil({0})", np.ceil, jumps=True)
TO_INT = Op("i64({0})", lambda x: np.asarray(x).astype(np.int64), Type.INT, jumps=True)
TO_REAL = Op("f64({0})", np.float64, Type.REAL)
TO_FLOAT32 = Op("f64(f32({0}))", lambda x: np.float64(np.float32(x)), Type.REAL, cost=0)
# The overflow of a narrow integer, given its least value and a mask of its bits.
WRAP = Op("((({0} - {1}) & {2}) + {1})", lambda x, least, mask: (x - least & mask) + least, cost=0)
# An index that PyTorch would refuse must not read outside its table, whose size is given.
WITHIN = Op("max(0, min({1} - 1, pick({0} < 0, {0} + {1}, {0})))", _within, cost=0)

HYPOT = Op("math.hypot({0}, {1})", np.hypot, Type.REAL, cost=20)
ATAN2 = Op("math.atan2({0}, {1})", np.arctan2, Type.REAL, cost=30)
_FROM_NUMPY = "exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
FUNCTIONS = {
    name: Op(f"math.{name}({{0}})", on_arrays, Type.REAL, cost=6 if name == "sqrt" else 20)
    for name, on_arrays in {
        **{name: getattr(np, name) for name in ("sqrt", *_FROM_NUMPY.split())},
        "erf": special.erf,
        "erfc": special.erfc,
        "lgamma": special.gammaln,
    }.items()
}
