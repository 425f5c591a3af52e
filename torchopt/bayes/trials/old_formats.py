"""Reading the headers of storage formats 1 and 2. Their events need no change."""

import re
from typing import Any

from torchopt.bayes.space import Linear
from torchopt.runtime.errors import InputError

_NUMBER = r"-?[\d.]+(?:e[-+]\d+)?"


def add_types(parameters: dict[str, dict[str, Any]]) -> None:
    """Give each range the type that format 1 showed only by the type of its bounds."""
    for fields in parameters.values():
        if "low" in fields:
            fields["type"] = "integer" if isinstance(fields["low"], int) else "real"


def parse_constraint(text: str, names: list[str]) -> Linear:
    """Return the constraint that prints as `text`, which is how formats 1 and 2 stored it."""
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    term = rf"(?:({_NUMBER}) )??({name})(?: \+ |(?= <?= {_NUMBER}$)|$)"
    found = re.fullmatch(rf"(?:({_NUMBER}) <= )?(.*?)(?: (<?=) ({_NUMBER}))?", text, re.DOTALL)
    assert found is not None
    low, terms, relation, high = found.groups()
    coefficients = {name: float(factor or 1) for factor, name in re.findall(term, terms)}
    low = high if relation == "=" else low
    constraint = Linear(coefficients, float(low or "-inf"), float(high or "inf"))
    if str(constraint) != text:
        raise InputError(f"the constraint {text!r} is ambiguous; pass it in constraints=")
    return constraint
