"""Conversion of parameters and constraints to plain dicts and back, for space files and storage."""

import math
from typing import Any

from torchopt.bayes.space.conditions import Conditional
from torchopt.bayes.space.constraints import Linear, Mixture
from torchopt.bayes.space.parameters import Categorical, Integer, Ordinal, Parameter, Real
from torchopt.bayes.space.space import Space
from torchopt.formats.settings import build
from torchopt.runtime.errors import InputError, choose

_KINDS = {"real": Real, "integer": Integer, "ordinal": Ordinal, "categorical": Categorical}


def describe_parameters(space: Space) -> dict[str, dict[str, Any]]:
    """Return the fields of each parameter, from which `build_parameter` makes it again."""
    described = {name: _fields(parameter) for name, parameter in space.parameters.items()}
    for name, conditions in space.conditions.items():
        described[name]["when"] = {
            c.parent: {"low": c.values[0], "high": c.values[1]} if c.is_range else list(c.values)
            for c in conditions
        }
    return described


def build_parameter(name: str, fields: Any) -> Any:
    """Make the parameter that a table of fields, a list or one constant value describes."""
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


def describe_constraint(constraint: Linear) -> dict[str, Any]:
    """Return the fields of a constraint, from which `build_constraint` makes it again."""
    coefficients = dict(constraint.coefficients)
    if constraint.low == constraint.high and set(coefficients.values()) == {1}:
        most = constraint.at_most if isinstance(constraint, Mixture) else None
        limit = {} if most is None else {"at_most": most}
        return {"mixture": list(coefficients), "total": constraint.high} | limit
    ends = {"low": constraint.low, "high": constraint.high}
    return {"coefficients": coefficients} | {
        k: end for k, end in ends.items() if math.isfinite(end)
    }


def build_constraint(fields: Any) -> Linear:
    """Make the mixture or the linear constraint that a table of fields describes."""

    def mixture(mixture: Any, total: Any = 1.0, at_most: Any = None) -> Mixture:
        return Mixture(mixture, total, at_most)

    is_mixture = isinstance(fields, dict) and "mixture" in fields
    return build(mixture if is_mixture else Linear, "key of a constraint", fields)


def _fields(parameter: Parameter) -> dict[str, Any]:
    if isinstance(parameter, Categorical):
        retired = {"retired": list(parameter.retired)} if parameter.retired else {}
        return {"choices": list(parameter.choices)} | retired
    if isinstance(parameter, Ordinal):
        return {"levels": parameter.levels(), "log": parameter.log}
    fields = {name: getattr(parameter, name) for name in ("low", "high", "log", "step")}
    return {"type": type(parameter).__name__.lower()} | fields


def _when(fields: Any) -> Any:
    """Turn each table of `low` and `high` among the conditions into a pair."""
    if not isinstance(fields, dict):
        return fields
    return {
        name: build(lambda low, high: (low, high), "key", each) if isinstance(each, dict) else each
        for name, each in fields.items()
    }
