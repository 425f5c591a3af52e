"""A space written in TOML."""

import tomllib
from collections.abc import Callable
from inspect import signature
from typing import Any

from torchopt.bayes.constraints import Linear, Mixture
from torchopt.bayes.parameters import Categorical, Integer, Real
from torchopt.bayes.space import Space
from torchopt.formats.text import read_text
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.files import FilePath

_KINDS = {"real": Real, "integer": Integer, "categorical": Categorical}


def read_space(path: FilePath) -> Space:
    text = read_text(path)
    try:
        return _build(_space, tomllib.loads(text))
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(str(error), path) from None


def _space(parameters: Any, constraints: Any = (), version: Any = 1) -> Space:
    if version != 1:
        raise InputError(f"the file has version {version}, and torchopt reads 1")
    if not isinstance(parameters, dict) or not isinstance(constraints, list | tuple):
        raise InputError("expected one [parameters] table, and any number of [[constraints]]")
    described = {name: _parameter(name, fields) for name, fields in parameters.items()}
    return Space(described, [_constraint(fields) for fields in constraints])


def _parameter(name: str, fields: Any) -> Any:
    try:
        if isinstance(fields, dict):
            kind = fields.pop("type", "categorical" if "choices" in fields else "real")
            return _build(choose("type", kind, _KINDS), fields)
        if not isinstance(fields, list):
            return Categorical([fields]) if isinstance(fields, str | bool) else Real(fields, fields)
    except InputError as error:
        raise InputError(f"parameter {name!r}: {error}") from None
    return tuple(fields) if len(fields) == 2 else fields  # two numbers are a range


def _constraint(fields: Any) -> Linear:
    if not isinstance(fields, dict):
        raise InputError(f"a constraint must be a table, not {fields!r}")
    if "mixture" in fields:
        return _build(lambda mixture, total=1.0: Mixture(mixture, total), fields)
    return _build(Linear, fields)


def _build(make: Callable[..., Any], fields: dict[str, Any]) -> Any:
    """`make(**fields)`, with an error that names a misspelt or missing key."""
    keys = signature(make).parameters
    for key in fields:
        choose("key", key, keys)
    for key, argument in keys.items():
        if argument.default is argument.empty and key not in fields:
            raise InputError(f"the key {key!r} is missing")
    return make(**fields)
