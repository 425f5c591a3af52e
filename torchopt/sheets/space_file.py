"""A space written in TOML."""

import json
from pathlib import Path
from typing import Any

from torchopt.bayes.space import Linear, Mixture, Space
from torchopt.bayes.space.description import build_parameter, describe_parameters
from torchopt.formats.settings import build, read_settings
from torchopt.formats.text import read_text, write_text
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


def read_space(path: FilePath) -> Space:
    return read_settings(path, lambda fields: build(_space, "key", fields))


def write_space(path: FilePath, space: Space) -> None:
    """Write an inferred space, for the user to edit; so a file that differs is never replaced."""
    lines = ["[parameters]"]
    for name, fields in describe_parameters(space).items():
        pairs = [f"{key} = {_toml(value)}" for key, value in fields.items() if value is not None]
        lines.append(f"{_toml(name)} = {{ {', '.join(pairs)} }}")
    for mixture in space.constraints:
        shares = _toml(list(mixture.coefficients))
        lines += ["", "[[constraints]]", f"mixture = {shares}", f"total = {mixture.high}"]
    text = "\n".join(lines) + "\n"
    if Path(path).exists() and Path(path).stat().st_size and read_text(path) != text:
        raise InputError("this file holds another space; use it with --space, or delete it", path)
    write_text(path, text)


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _space(parameters: Any, constraints: Any = (), version: Any = 1) -> Space:
    if version != 1:
        raise InputError(f"the file has version {version}, and torchopt reads 1")
    if not isinstance(parameters, dict) or not isinstance(constraints, list | tuple):
        raise InputError("expected one [parameters] table, and any number of [[constraints]]")
    described = {name: build_parameter(name, fields) for name, fields in parameters.items()}
    return Space(described, [_constraint(fields) for fields in constraints])


def _constraint(fields: Any) -> Linear:
    if isinstance(fields, dict) and "mixture" in fields:
        return build(lambda mixture, total=1.0: Mixture(mixture, total), "key", fields)
    return build(Linear, "key of a constraint", fields)
