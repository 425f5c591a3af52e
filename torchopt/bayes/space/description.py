"""A space in plain values and back, for TOML files and for storage."""

import re
from typing import Any

from torchopt.bayes.space.conditions import Conditional
from torchopt.bayes.space.constraints import Linear
from torchopt.bayes.space.parameters import Categorical, Integer, Ordinal, Parameter, Real
from torchopt.bayes.space.space import Space
from torchopt.formats.settings import build
from torchopt.runtime.errors import InputError, choose

_KINDS = {"real": Real, "integer": Integer, "ordinal": Ordinal, "categorical": Categorical}
_NUMBER = r"-?[\d.]+(?:e[-+]\d+)?"


def describe_parameters(space: Space) -> dict[str, dict[str, Any]]:
    described = {name: _fields(parameter) for name, parameter in space.parameters.items()}
    for name, conditions in space.conditions.items():
        described[name]["when"] = {
            c.parent: {"low": c.values[0], "high": c.values[1]} if c.is_range else list(c.values)
            for c in conditions
        }
    return described


def _fields(parameter: Parameter) -> dict[str, Any]:
    if isinstance(parameter, Categorical):
        retired = {"retired": list(parameter.retired)} if parameter.retired else {}
        return {"choices": list(parameter.choices)} | retired
    if isinstance(parameter, Ordinal):
        return {"levels": parameter.levels(), "log": parameter.log}
    fields = {name: getattr(parameter, name) for name in ("low", "high", "log", "step")}
    return {"type": type(parameter).__name__.lower()} | fields


def build_parameter(name: str, fields: Any) -> Any:
    """The parameter that `fields` describe: a table, a list, or one fixed value."""
    try:
        if isinstance(fields, dict):
            fields = dict(fields)
            kinds = {"choices": "categorical", "levels": "ordinal"}
            implied = next((kinds[key] for key in kinds if key in fields), "real")
            kind, when = fields.pop("type", implied), fields.pop("when", None)
            parameter = build(choose("type", kind, _KINDS), "key", fields)
            return parameter if when is None else Conditional(parameter, _when(when))
        if not isinstance(fields, list):
            return Categorical([fields]) if isinstance(fields, str | bool) else Real(fields, fields)
    except InputError as error:
        raise InputError(f"parameter {name!r}: {error}") from None
    return tuple(fields) if len(fields) == 2 else fields  # two numbers are a range


def _when(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return {
        name: build(lambda low, high: (low, high), "key", each) if isinstance(each, dict) else each
        for name, each in fields.items()
    }


def parse_constraint(text: str, names: list[str]) -> Linear:
    """The constraint on `names` that prints as `text`."""
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    term = rf"(?:({_NUMBER}) )??({name})(?: \+ |(?= <?= {_NUMBER}$)|$)"
    found = re.fullmatch(rf"(?:({_NUMBER}) <= )?(.*?)(?: (<?=) ({_NUMBER}))?", text, re.DOTALL)
    assert found is not None
    low, terms, relation, high = found.groups()
    coefficients = {name: float(factor or 1) for factor, name in re.findall(term, terms)}
    low = high if relation == "=" else low
    return Linear(coefficients, float(low or "-inf"), float(high or "inf"))
