"""Bad input raises `InputError`, and these functions make the most common checks."""

from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from os import PathLike
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Input that cannot be used. The message names the cause, and the file and line if any."""

    def __init__(
        self, cause: str, path: str | PathLike[str] | None = None, line: int | None = None
    ) -> None:
        place = "" if path is None else f"{path}: " if line is None else f"{path}, line {line}: "
        super().__init__(place + cause)


def choose(what: str, name: object, options: Mapping[str, T]) -> T:
    """Look `name` up in `options`, or say what the choices are and which was probably meant."""
    if isinstance(name, str) and name in options:
        return options[name]
    close = get_close_matches(str(name), list(options), n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise InputError(f"unknown {what} {name!r}{hint}; expected one of {', '.join(options)}")


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return `value` as an int from `least` to `most`. A float such as 1e6 will do."""
    with suppress(TypeError, ValueError, OverflowError):
        is_whole = value == int(value) and not isinstance(value, bool)
        if is_whole and least <= int(value) <= (2**62 - 1 if most is None else most):
            return int(value)
    span = f"{least} or more" if most is None else f"from {least} to {most:,}"
    raise InputError(f"{name} must be a whole number, {span}, not {value!r}")
