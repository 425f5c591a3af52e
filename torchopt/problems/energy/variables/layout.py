"""Join one variable, or several by name, into the single tensor that a chain holds."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from torchopt.problems.energy.moves.options import SWAP, Option, within_lines
from torchopt.problems.energy.moves.table import Bounds
from torchopt.problems.energy.variables.base import Variable
from torchopt.runtime.arrays import as_numbers
from torchopt.runtime.errors import InputError

Variables = Variable | Mapping[str, Variable]


class Part(NamedTuple):
    """Where one named variable lies in a flat state."""

    start: int
    shape: tuple[int, ...]
    is_real: bool


class Layout:
    """A problem's variables, and the state that holds them.

    A single variable is its own state. Named ones lie side by side in a flat state, which is
    float64 if any of them is real.
    """

    def __init__(self, variables: Variables) -> None:
        self.is_named = isinstance(variables, Mapping)
        named = dict(variables) if isinstance(variables, Mapping) else {"the solution": variables}
        if not named:
            raise InputError("the dict of variables is empty")
        for name, variable in named.items():
            if not isinstance(name, str) or not isinstance(variable, Variable):
                raise InputError(
                    'variables must be a dict such as {"order": Permutation(10)}, '
                    f"but it holds {name!r}: {variable!r}"
                )
        self.names, self.variables = list(named), list(named.values())
        starts = np.cumsum([0] + [variable.size for variable in self.variables]).tolist()
        pairs = zip(starts, self.variables, strict=False)
        self.parts = tuple(Part(start, each.shape, not each.is_whole) for start, each in pairs)
        self.shape, self.dtype = self.variables[0].shape, self.variables[0].dtype
        if self.is_named:
            has_reals = any(part.is_real for part in self.parts)
            self.shape, self.dtype = (starts[-1],), torch.float64 if has_reals else torch.int64

    def random(self, chains: int, generator: Generator) -> Tensor:
        """Draw a uniform state for each chain."""
        return self._joined([variable.random(chains, generator) for variable in self.variables])

    def start(self, chains: int, generator: Generator) -> Tensor:
        """Draw a state for each chain to start a search from."""
        return self._joined([variable.start(chains, generator) for variable in self.variables])

    def extremes(self) -> Tensor:
        """Return two states that are far from random."""
        return self._joined([torch.from_numpy(variable.extremes()) for variable in self.variables])

    def bounds(self) -> Bounds:
        """Return the bounds of each site."""
        rows = [
            (v.low.ravel(), v.high.ravel(), np.full(v.size, v.is_whole)) for v in self.variables
        ]
        return Bounds(*map(np.concatenate, zip(*rows, strict=True)))

    def options(self, exact: bool) -> list[Option]:
        """Return all the moves, with each variable's share in proportion to its free entries."""
        options = []
        for name, variable, part in zip(self.names, self.variables, self.parts, strict=True):
            sites = np.arange(part.start, part.start + variable.size).reshape(part.shape)
            own = [option for option in variable.options(sites, exact) if option.can_move]
            for option in own:
                share = variable.is_free.sum() * option.share / sum(each.share for each in own)
                options.append(
                    replace(option, name=f"{name}: " * self.is_named + option.name, share=share)
                )
        return options or [Option("none", SWAP, **within_lines(np.zeros((1, 1), np.int64)))]

    def log_count(self) -> float:
        """Return the log of the number of states, or of their volume."""
        return sum(variable.log_count() for variable in self.variables)

    def contents(self) -> tuple[Any, ...]:
        """Return the arrays and plain values that say which states there are."""
        return *self.names, *(each for variable in self.variables for each in variable.contents())

    def split(self, states: Any, order: Sequence[int] | None = None) -> list[Any]:
        """Return each named variable's part of flat states, given as a tensor or an array."""
        values = []
        for variable, (start, shape, is_real) in zip(self.variables, self.parts, strict=True):
            value = states[..., start : start + variable.size].reshape((*states.shape[:-1], *shape))
            is_tensor = isinstance(value, Tensor)
            values.append(
                value.to(variable.dtype)
                if is_tensor
                else value.astype(float if is_real else int)[()]
            )
        return values if order is None else [values[place] for place in order]

    def order_for(self, function: Callable[..., Any]) -> tuple[int, ...]:
        """Return the order in which a function takes the variables.

        If its first parameters have their names, those decide. Otherwise it is the dict's order.
        """
        names = _parameters(function)[: len(self.names)]
        if sorted(names) == sorted(self.names):
            return tuple(map(self.names.index, names))
        for place, name in enumerate(names):
            if name in self.names and self.names[place] != name:
                raise InputError(
                    f"{getattr(function, '__name__', 'a function')} takes ({', '.join(names)}), "
                    f"but the variables are ({', '.join(self.names)}); each function takes them all"
                )
        return tuple(range(len(self.names)))

    def as_states(self, given: Any) -> Tensor:
        """Check solutions, in the user's form or as states, and return `[count, ...]`."""
        if (
            self.is_named
            and isinstance(given, Sequence)
            and given
            and isinstance(given[0], Mapping)
        ):
            return torch.cat([self.as_states(each) for each in given])
        if not self.is_named:
            values = [given]
        elif isinstance(given, Mapping):
            if set(given) != set(self.names):
                raise InputError(f"a solution must have the keys {self.names}, not {list(given)}")
            values = [given[name] for name in self.names]
        elif isinstance(given, Tensor) and given.shape[-1:] == self.shape:
            values = self._columns(given)
        else:
            raise InputError(f"a solution must be a dict with the keys {self.names}")
        batches = list(map(_checked, self.names, self.variables, values))
        if len(counts := {len(batch) for batch in batches}) > 1:
            raise InputError(f"each variable must have as many solutions, not {sorted(counts)}")
        return self._joined(batches)

    def _columns(self, states: Tensor) -> list[Tensor]:
        """Split flat states without a change of type, which could hide a wrong value."""
        columns = states.split([variable.size for variable in self.variables], -1)
        return [
            each.reshape(-1, *part.shape) for each, part in zip(columns, self.parts, strict=True)
        ]

    def _joined(self, batches: list[Tensor]) -> Tensor:
        rows = [batch.reshape(len(batch), -1).to(self.dtype) for batch in batches]
        return torch.cat(rows, 1).view(len(rows[0]), *self.shape)


def _checked(name: str, variable: Variable, given: Any) -> Tensor:
    """Check one value of a variable or several, and return `[count, *shape]`."""
    numbers = as_numbers(name, given)
    rows = numbers[None] if numbers.shape == variable.shape else numbers
    if rows.shape[1:] != variable.shape or not rows.ndim or not len(rows):
        raise InputError(
            f"{name} must have the shape {list(variable.shape)}, not {list(numbers.shape)}"
        )
    if variable.dtype.is_floating_point:
        rows = torch.from_numpy(rows).to(variable.dtype).double().numpy()
    variable.check(name, rows)
    return torch.from_numpy(rows)


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of a function's parameters, or none if it is built in."""
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters)
    except ValueError:
        return []
