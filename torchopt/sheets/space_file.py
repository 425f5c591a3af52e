"""A space written in TOML, with any settings that the next batch must keep or share."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from torchopt.bayes.acquisitions.criterion import flag
from torchopt.bayes.space import Point, Space
from torchopt.bayes.space.description import (
    build_constraint,
    build_parameter,
    describe_constraint,
    describe_parameters,
)
from torchopt.formats.settings import build, read_settings
from torchopt.formats.text import read_text, write_text
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


class SpaceFile(NamedTuple):
    """A space, the values that new rows must have, and the parameters that they must share."""

    space: Space
    fixed: Point
    shared: list[str]


def read_space(path: FilePath) -> SpaceFile:
    """Read a space file, naming it in any error."""
    return read_settings(path, lambda fields: build(_space_file, "key", fields))


def write_space(path: FilePath, space: Space) -> None:
    """Write a space for the user to edit. Refuse to replace a file that holds another space."""

    def entries(fields: dict[str, Any]) -> list[str]:
        return [f"{key} = {_toml(value)}" for key, value in fields.items() if value is not None]

    lines = ["[parameters]"]
    for name, fields in describe_parameters(space).items():
        lines.append(f"{_toml(name)} = {{ {', '.join(entries(fields))} }}")
    for constraint in space.constraints:
        lines += ["", "[[constraints]]", *entries(describe_constraint(constraint))]
    text = "\n".join(lines) + "\n"
    if Path(path).exists() and Path(path).stat().st_size and read_text(path) != text:
        raise InputError("this file holds another space; use it with --space, or delete it", path)
    write_text(path, text)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)


def _space_file(parameters: Any, constraints: Any = (), version: Any = 1) -> SpaceFile:
    """Make the space from the file's top-level keys, which are this function's arguments."""
    if version != 1:
        raise InputError(f"the file has version {version}, and torchopt reads 1")
    if not isinstance(parameters, dict) or not isinstance(constraints, list | tuple):
        raise InputError("expected one [parameters] table, and any number of [[constraints]]")
    described, fixed, shared = {}, {}, []
    for name, fields in parameters.items():
        if isinstance(fields, dict):
            if "fixed" in fields:
                fixed[name] = fields.pop("fixed")
            if flag(f"parameter {name!r}: shared", fields.pop("shared", False)):
                shared.append(name)
        described[name] = build_parameter(name, fields)
    space = Space(described, [build_constraint(fields) for fields in constraints])
    return SpaceFile(space, space.check_fixed(fixed), shared)
