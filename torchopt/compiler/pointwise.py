"""PyTorch's elementwise operations as expressions. Booleans are the integers 0 and 1."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from torchopt.compiler.expressions import (
    CONSTANT,
    EQUAL,
    WHERE,
    Expression,
    apply,
    constant,
)
from torchopt.compiler.graph import LARGER

Builder = Callable[..., Expression]
ZERO, ONE = constant(0), constant(1)
_REAL_FUNCTIONS = (
    "exp expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh erf erfc lgamma"
)


def _plain(code: str) -> Builder:
    return partial(apply, code)


def _real(code: str) -> Builder:
    return partial(apply, code, is_real=True)


def _integer(code: str) -> Builder:
    return partial(apply, code, is_real=False)


def _rounding(name: str) -> Builder:
    return lambda x: apply(f"np.{name}({{0}})", x) if x.is_real else x


def where(condition: Expression, a: Expression, b: Expression) -> Expression:
    return apply(WHERE, condition, a, b, is_real=a.is_real or b.is_real)


def is_nonzero(x: Expression) -> Expression:
    return apply("i64({0} != 0)", x, is_real=False)


def _add(a: Expression, b: Expression, alpha: Any = 1) -> Expression:
    return a + (b if alpha == 1 else b * constant(alpha))


def _clamp(x: Expression, min: Any = None, max: Any = None) -> Expression:
    x = x if min is None else apply(LARGER, x, min)
    return x if max is None else apply("smaller({0}, {1})", x, max)


def _divide(a: Expression, b: Expression, rounding_mode: str | None = None) -> Expression:
    if rounding_mode == "floor":
        return apply("{0} // {1}", a, b)
    # As a product, a mean or a change of units is still a weighted sum.
    if b.code == CONSTANT and b.entries.all() and not b.entries.ndim and a.is_real:
        quotient = a * constant(1 / b.entries)
    else:
        quotient = apply("f64({0}) / {1}", a, b, is_real=True)
    return _truncate(quotient) if rounding_mode else quotient


def _truncate(x: Expression) -> Expression:
    return apply("pick({0} < 0, np.ceil({0}), np.floor({0}))", x) if x.is_real else x


def _round(x: Expression) -> Expression:
    """Halves go to the even neighbour."""
    up = apply("np.floor({0} + 0.5)", x)
    return apply("{1} - i64({1} - {0} == 0.5) * ({1} % 2)", x, up) if x.is_real else x


def _power(base: Expression, exponent: Expression) -> Expression:
    if exponent.code == CONSTANT and not exponent.entries.ndim and exponent.entries in (1, 2, 3, 4):
        step = "times({}, {{0}})" if base.is_real else "{} * {{0}}"
        return apply(
            reduce(lambda code, _: step.format(code), range(1, int(exponent.entries)), "{0}"), base
        )
    return apply("f64({0}) ** f64({1})", base, exponent, is_real=True)


POINTWISE: dict[str, Builder] = {
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
    "rsub": lambda a, b, alpha=1: _add(b, a, -alpha),
    "neg": Expression.__neg__,
    "mul": Expression.__mul__,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": _plain("{0} % {1}"),
    "fmod": lambda a, b: a + -(_divide(a, b, "trunc") * b),
    "reciprocal": _real("1.0 / f64({0})"),
    "pow": _power,
    "abs": _plain("abs({0})"),
    "sign": _integer("i64({0} > 0) - i64({0} < 0)"),
    "maximum": _plain(LARGER),
    "minimum": _plain("smaller({0}, {1})"),
    "relu": partial(_clamp, min=ZERO),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "eq": _integer(EQUAL),
    "ne": _integer("i64({0} != {1})"),
    "lt": _integer("i64({0} < {1})"),
    "le": _integer("i64({0} <= {1})"),
    "gt": _integer("i64({0} > {1})"),
    "ge": _integer("i64({0} >= {1})"),
    "isnan": _integer("i64({0} != {0})"),
    "isinf": lambda x: apply("i64(abs({0}) == {1})", x, constant(math.inf), is_real=False),
    "logical_and": lambda a, b: is_nonzero(a) * is_nonzero(b),
    "logical_or": _integer("i64({0} != 0) | i64({1} != 0)"),
    "logical_xor": _integer("i64({0} != 0) ^ i64({1} != 0)"),
    "logical_not": _integer("i64({0} == 0)"),
    "bitwise_and": _integer("{0} & {1}"),
    "bitwise_or": _integer("{0} | {1}"),
    "bitwise_xor": _integer("{0} ^ {1}"),
    "bitwise_not": _integer("~{0}"),
    "lshift": _integer("{0} << {1}"),
    "rshift": _integer("{0} >> {1}"),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "round": _round,
    "trunc": _truncate,
    "exp2": _real("2.0 ** f64({0})"),
    "rsqrt": _real("1.0 / math.sqrt(f64({0}))"),
    "sigmoid": _real("1.0 / (1.0 + math.exp(-f64({0})))"),
    "hypot": _real("math.hypot(f64({0}), f64({1}))"),
    "atan2": _real("math.atan2(f64({0}), f64({1}))"),
    **{name: _real(f"math.{name}(f64({{0}}))") for name in _REAL_FUNCTIONS.split()},
}
# Where the result is Boolean. As a product, "and" lets a constant mask drop its terms.
ON_BOOLEANS: dict[str, Builder] = {
    "add": POINTWISE["bitwise_or"],
    "bitwise_and": Expression.__mul__,
    "bitwise_not": POINTWISE["logical_not"],
}
