"""A space written in TOML."""

from typing import Any

from torchopt.bayes.constraints import Linear, Mixture
from torchopt.bayes.parameters import Categorical, Integer, Real
from torchopt.bayes.space import Space
from torchopt.formats.settings import build, read_settings
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.files import FilePath

_KINDS = {"real": Real, "integer": Integer, "categorical": Categorical}


def read_space(path: FilePath) -> Space:
    return read_settings(path, lambda fields: build(_space, "key", fields))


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
            return build(choose("type", kind, _KINDS), "key", fields)
        if not isinstance(fields, list):
            return Categorical([fields]) if isinstance(fields, str | bool) else Real(fields, fields)
    except InputError as error:
        raise InputError(f"parameter {name!r}: {error}") from None
    return tuple(fields) if len(fields) == 2 else fields  # two numbers are a range


def _constraint(fields: Any) -> Linear:
    if isinstance(fields, dict) and "mixture" in fields:
        return build(lambda mixture, total=1.0: Mixture(mixture, total), "key", fields)
    return build(Linear, "key of a constraint", fields)
