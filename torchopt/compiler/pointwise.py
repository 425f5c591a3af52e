"""PyTorch's elementwise operations as expressions. Booleans are the integers 0 and 1."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torchopt.compiler import ops
from torchopt.compiler.expressions import Expression, apply, constant, literal
from torchopt.compiler.ops import FUNCTIONS, Op

Builder = Callable[..., Expression]
ZERO, ONE, HALF, TWO = map(literal, (0, 1, 0.5, 2))
MOST_UNROLLED_POWER = 16  # up to it, a whole power is a few products


def _of(op: Op) -> Builder:
    return partial(apply, op)


where, less, equal, divide = map(_of, (ops.WHERE, ops.LESS, ops.EQUAL, ops.DIVIDE))


def is_nonzero(x: Expression) -> Expression:
    """Return 1 where `x` is not 0, and 0 elsewhere."""
    return apply(ops.UNEQUAL, x, ZERO)


def _rounding(op: Op) -> Builder:
    return lambda x: apply(op, x) if x.is_real else x


def _add(a: Expression, b: Expression, alpha: Any = 1) -> Expression:
    return a + (b if alpha == 1 else b * constant(alpha))


def _clamp(x: Expression, min: Any = None, max: Any = None) -> Expression:
    x = x if min is None else apply(ops.LARGER, x, min)
    return x if max is None else apply(ops.SMALLER, x, max)


def _divide(a: Expression, b: Expression, rounding_mode: str | None = None) -> Expression:
    if rounding_mode == "floor":
        return apply(ops.FLOOR_DIVIDE, a, b)
    return _truncate(divide(a, b)) if rounding_mode else divide(a, b)


def _fmod(a: Expression, b: Expression) -> Expression:
    size = apply(ops.REMAINDER, apply(ops.ABS, a), apply(ops.ABS, b))
    return where(less(a, ZERO), -size, size)


def _truncate(x: Expression) -> Expression:
    return where(less(x, ZERO), apply(ops.CEIL, x), apply(ops.FLOOR, x)) if x.is_real else x


def _round(x: Expression) -> Expression:
    """Round to the nearest whole number, and a half to the even neighbour."""
    up = apply(ops.FLOOR, x + HALF)
    return up - equal(up - x, HALF) * apply(ops.REMAINDER, up, TWO) if x.is_real else x


def _power(base: Expression, exponent: Expression) -> Expression:
    is_number = exponent.op is ops.CONSTANT and not exponent.entries.ndim
    number = float(exponent.entries) if is_number else math.nan
    if abs(number) == 0.5:
        power = apply(FUNCTIONS["sqrt"], base)
    elif number.is_integer() and 0 < abs(number) <= MOST_UNROLLED_POWER:
        power = _by_squaring(base, int(abs(number)))
    else:
        return apply(ops.POWER, base, exponent)
    return power if number > 0 else divide(ONE, power)


def _by_squaring(base: Expression, exponent: int) -> Expression:
    if exponent == 1:
        return base
    square = apply(ops.SQUARE, _by_squaring(base, exponent // 2))
    return square * base if exponent % 2 else square


POINTWISE: dict[str, Builder] = {
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, -b, alpha),
    "rsub": lambda a, b, alpha=1: _add(b, -a, alpha),
    "neg": Expression.__neg__,
    "mul": Expression.__mul__,
    "div": _divide,
    "floor_divide": _of(ops.FLOOR_DIVIDE),
    "remainder": _of(ops.REMAINDER),
    "fmod": _fmod,
    "reciprocal": partial(divide, ONE),
    "pow": _power,
    "abs": _of(ops.ABS),
    "sign": lambda x: less(ZERO, x) - less(x, ZERO),
    "maximum": _of(ops.LARGER),
    "minimum": _of(ops.SMALLER),
    "relu": partial(_clamp, min=ZERO),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "eq": equal,
    "ne": _of(ops.UNEQUAL),
    "lt": less,
    "le": _of(ops.AT_MOST),
    "gt": lambda a, b: less(b, a),
    "ge": lambda a, b: apply(ops.AT_MOST, b, a),
    "isnan": lambda x: apply(ops.UNEQUAL, x, x),
    "isinf": lambda x: equal(apply(ops.ABS, x), constant(math.inf)),
    "logical_and": lambda a, b: is_nonzero(a) * is_nonzero(b),
    "logical_or": lambda a, b: apply(ops.OR, is_nonzero(a), is_nonzero(b)),
    "logical_xor": lambda a, b: apply(ops.XOR, is_nonzero(a), is_nonzero(b)),
    "logical_not": lambda x: equal(x, ZERO),
    "bitwise_and": _of(ops.AND),
    "bitwise_or": _of(ops.OR),
    "bitwise_xor": _of(ops.XOR),
    "bitwise_not": lambda x: -x - ONE,
    "lshift": _of(ops.SHIFT_LEFT),
    "rshift": _of(ops.SHIFT_RIGHT),
    "floor": _rounding(ops.FLOOR),
    "ceil": _rounding(ops.CEIL),
    "round": _round,
    "trunc": _truncate,
    "exp2": partial(apply, ops.POWER, TWO),
    "rsqrt": lambda x: divide(ONE, apply(FUNCTIONS["sqrt"], x)),
    "sigmoid": lambda x: divide(ONE, ONE + apply(FUNCTIONS["exp"], -x)),
    "hypot": _of(ops.HYPOT),
    "atan2": _of(ops.ATAN2),
    **{name: _of(op) for name, op in FUNCTIONS.items()},
}
# Where the result is Boolean. As a product, "and" lets a constant mask drop its terms.
ON_BOOLEANS: dict[str, Builder] = {
    "add": POINTWISE["bitwise_or"],
    "bitwise_and": Expression.__mul__,
    "bitwise_not": POINTWISE["logical_not"],
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
