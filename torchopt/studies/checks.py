"""Checks on settings, which may come from a file and so be of any type."""

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from torchopt.runtime.errors import InputError, choose

T = TypeVar("T")


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """`value` as an int. 1e5 counts as whole, though TOML reads it as a float."""
    if not (is_number(value) and value == int(value) and least <= value <= most):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value


def lengthscales(value: Any, dimensions: int) -> list[float]:
    """One length scale a dimension, from one for all or one for each."""
    each = list(value) if isinstance(value, list | tuple) else [value] * dimensions
    if len(each) != dimensions or not all(is_number(x) and 1e-9 <= x <= 1e9 for x in each):
        raise InputError(
            f"lengthscale must be a number from 1e-9 to 1e9, or a list of {dimensions}, "
            f"not {value!r}"
        )
    return [float(x) for x in each]


def is_number(value: Any) -> bool:
    is_finite = isinstance(value, Integral) or (isinstance(value, Real) and math.isfinite(value))
    return is_finite and not isinstance(value, bool)


def check_keys(what: str, given: Mapping[str, Any], taker: Callable, skip: int = 0) -> None:
    """Refuse by name a key that `taker` does not take, or needs, past its first `skip`."""
    parameters = list(inspect.signature(taker).parameters.values())[skip:]
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        for key in given:
            if not named:
                raise InputError(f"unknown {what} {key!r}; there are none")
            choose(what, key, named)
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in given:
            raise InputError(f"the {what} {key!r} is missing")
