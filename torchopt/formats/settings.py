"""Settings in TOML files, whose tables become the arguments of a function."""

import inspect
import tomllib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torchopt.formats.text import read_text
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.files import FilePath

T = TypeVar("T")


def read_settings(path: FilePath, make: Callable[[dict[str, Any]], T]) -> T:
    """Read a TOML file and pass its contents to `make`, naming the file in any error."""
    text = read_text(path)
    try:
        return make(tomllib.loads(text))
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(str(error), path) from None


def build(make: Callable[..., T], what: str, table: Any) -> T:
    """Call `make(**table)` after checking the keys. An error calls a bad key a `what`."""
    if not isinstance(table, Mapping):
        raise InputError(f"expected a table with each {what} on a line, not {table!r}")
    check_keys(what, table, make)
    return make(**table)


def check_keys(what: str, given: Mapping[str, Any], taker: Callable, skip: int = 0) -> None:
    """Refuse unknown or missing arguments of `taker`, ignoring its first `skip` parameters."""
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
