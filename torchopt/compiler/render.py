"""Render functions of links as a Python class for Numba. No other module makes source text."""

import linecache
import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from torchopt.compiler import routines
from torchopt.compiler.errors import NotCompilableError
from torchopt.compiler.loops import (
    FIELD,
    LITERAL,
    LOAD,
    VARIABLE,
    Assign,
    Block,
    Buffer,
    Function,
    If,
    Link,
    Loop,
    Scalar,
    scalar,
)
from torchopt.compiler.ops import Type
from torchopt.compiler.workspace import METHODS
from torchopt.kernels import lanes
from torchopt.runtime.digest import digest

MOST_FORMS = 64  # in one function; more would take minutes to compile
MOST_REPEATS = 6  # links beyond one of each form, up to which all are written out in order
# A link's fields are in both, and it reads each from the array of its type.
FIELDS = {
    Type.INT: Buffer("self", "fields", Type.INT),
    Type.REAL: Buffer("self", "numbers", Type.REAL),
}


def render(
    attributes: tuple[str, ...], functions: list[Function], **callees: Any
) -> tuple[Any, list[float]]:
    """Return a NamedTuple class with these methods, and the values of all their links' fields.

    The methods may call `callees`, and what `routines` and `lanes` define.
    """
    fields: list[float] = []
    lines = [f"    {name}: Any" for name in attributes]
    for function in functions:
        lines += ["", *_indented(_Writer(fields).function(function))]
    return _defined("class", "(NamedTuple):\n" + "\n".join(lines) + "\n", **callees), fields


class Argument(NamedTuple):
    """Describes an array that a plain function takes from the cells.

    Attributes:
        place: Where its start, its stop and its shape are in a tuple of numbers.
        ndim: Its number of dimensions.
        dtype: That of a copy, or None to pass the cells themselves.
    """

    place: int
    ndim: int
    dtype: str | None


def render_call(function: Any, arguments: tuple[Argument, ...], numbers: int, extras: int) -> Any:
    """Return a function of `(cells, shapes, args, *numbers)` that calls a user's `function`."""

    def passed(place: int, ndim: int, dtype: str | None) -> str:
        array = f"cells[shapes[{place}] : shapes[{place + 1}]]"
        lengths = "".join(f"shapes[{place + 2 + dim}], " for dim in range(ndim))
        array += f".reshape(({lengths}))" if ndim > 1 else ""
        array += f".astype(np.dtype('{dtype}'))" if dtype else ""
        return array if ndim else f"{array}[0]"

    drawn = [f"number{k}" for k in range(numbers)]
    given = [*(passed(*each) for each in arguments), *drawn, *(f"args[{k}]" for k in range(extras))]
    heading = f"({', '.join(['cells', 'shapes', 'args', *drawn])}):\n"
    return _defined("def", f"{heading}    return function({', '.join(given)})\n", function=function)


@cache
def _defined(keyword: str, rest: str, **callees: Any) -> Any:
    """Run a definition. Compiled code is linked by name, so unlike code gets unlike names."""
    name = f"generated_{digest(rest, callees)}"
    source, file = f"{keyword} {name}{rest}", f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {**vars(lanes), **vars(routines), **callees, "__name__": __name__}
    scope |= {"math": math, "np": np, "NamedTuple": NamedTuple}
    exec(compile(source, file, "exec"), scope)
    return scope[name]


class _Writer:
    """Writes one function, and appends its links' fields to `fields`."""

    def __init__(self, fields: list[float]) -> None:
        self.fields, self.buffers = fields, dict[Buffer, None]()
        self.prefix, self.at = "", 0  # of the link's variables; and its first field, or -1

    def function(self, function: Function) -> list[str]:
        forms = dict.fromkeys(link.form for link in function.links)
        if len(forms) > MOST_FORMS:
            raise NotCompilableError("it is made of too many different expressions")
        is_repetitive = len(function.links) > len(forms) + MOST_REPEATS
        body = [*(self._dispatched if is_repetitive else self._in_order)(function.links)]
        arrays = [f"{each.name} = {each.owner}.{each.name}" for each in self.buffers]
        heading = f"def {function.name}({', '.join(('self', *METHODS[function.name]))}):"
        return [heading, *_indented(arrays + body or ["pass"])]

    def _in_order(self, links: list[Link]) -> Iterator[str]:
        for link in links:
            self.prefix, self.at = f"v{len(self.fields)}_", len(self.fields)
            self.fields += [*link.fields, 0]
            yield from self._block(link.form)

    def _dispatched(self, links: list[Link]) -> Iterator[str]:
        """Write each form once, in a loop over the links. The first and last run outside it."""
        yield from self._in_order(links[:1])
        first, forms = len(self.fields), dict[Block, int]()
        for link in links[1:-1]:
            form = forms.setdefault(link.form, len(forms))
            self.fields += [form, len(self.fields) + 2 + len(link.fields), *link.fields]
        self.buffers[FIELDS[Type.INT]] = None
        yield f"following = {first}"
        yield f"while following < {len(self.fields)}:"
        yield "    at = following + 2"
        yield "    form, following = fields[u64(at - 2)], fields[u64(at - 1)]"
        for block, form in forms.items():
            self.prefix, self.at = f"f{form}_", -1
            yield f"    {'elif' if form else 'if'} form == {form}:"
            yield from _indented(_indented([*self._block(block)] or ["pass"]))
        yield from self._in_order(links[-1:])

    def _block(self, block: Block) -> Iterator[str]:
        for statement in block:
            if isinstance(statement, Assign):
                target = f"{self._text(statement.target)} = " if statement.target else ""
                yield target + self._text(statement.value)
            elif isinstance(statement, Loop):
                yield from self._loop(statement)
            elif isinstance(statement, If):
                yield f"if {self._text(statement.condition)}:"
                yield from _indented([*self._block(statement.body)] or ["pass"])
            else:
                yield (
                    "break"
                    if statement.values is None
                    else f"return {self._text(statement.values)}"
                )

    def _loop(self, loop: Loop) -> Iterator[str]:
        index, start, stop = map(self._text, (loop.index, loop.start, loop.stop))
        body = [*self._block(loop.body)]
        if loop.step == scalar(1):
            yield f"for {index} in range({start}, {stop}):"
        else:
            yield f"{index} = i64({start})"
            yield f"while {index} < {stop}:"
            body.append(f"{index} = opaque({index} + {self._text(loop.step)})")
        yield from _indented(body)

    def _text(self, value: Scalar | tuple[Any, ...]) -> str:
        if isinstance(value, tuple):
            return f"({''.join(f'{self._text(part)}, ' for part in value)})"
        if value.op is LITERAL:
            return repr(value.label).replace("inf", "math.inf")
        if value.op is VARIABLE:
            return self._name(value.label)
        if value.op is FIELD:
            place = self.at + value.label if self.at >= 0 else f"u64(at + {value.label})"
            return f"{self._name(FIELDS[value.type])}[{place}]"
        operands = [self._text(operand) for operand in value.operands]
        if value.op is LOAD:  # an unsigned index is not checked for wrapping around
            index = operands[0] if value.operands[0].op is LITERAL else f"u64({operands[0]})"
            return f"{self._name(value.label)}[{index}]"
        return value.op.source.format(*operands)

    def _name(self, label: str | int | Buffer) -> str:
        if isinstance(label, Buffer):
            self.buffers[label] = None
            return label.name
        return label if isinstance(label, str) else f"{self.prefix}{label}"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
