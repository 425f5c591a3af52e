"""Load, store and combine words of bits, as many at a time as the device takes.

The functions here are a GPU's versions, where a lane takes one word. On a CPU they work on a vector
of `WORDS`, which LLVM fits to the machine's registers. Both kinds of value have `^`, `&` and `|`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from torchopt.kernels.lanes import Array, i64, u64

WORDS = 4  # for each spin
_VECTOR = ir.VectorType(ir.IntType(64), WORDS)


def width() -> int:
    """Return how many words a lane takes at a time."""
    return 1


def load(words: Array, index: int) -> Any:
    return words[u64(index)]


def store(words: Array, index: int, value: Any) -> None:
    words[u64(index)] = value


def broadcast(mask: int) -> Any:
    """Spread an int32 of 0 or -1 over every bit."""
    return i64(mask)


def lowest_bit(value: Any) -> int:
    """Return the lowest bit of the first word."""
    return value & 1


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _on_cpu(function: Any, result: Any, *kinds: Any) -> Callable[[Any], None]:
    """Declare the LLVM code of `function` for arguments of these kinds."""

    def result_type(*given: Any) -> Any:
        return result if all(map(isinstance, given, kinds)) else None

    typers = (
        lambda: result_type(),
        lambda a: result_type(a),
        lambda a, b: result_type(a, b),
        lambda a, b, c: result_type(a, b, c),
    )
    type_callable(function)(lambda context: typers[len(kinds)])
    return lower_builtin(function, *kinds)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


_vector = _Vector("words")


@_on_cpu(width, types.intp)
def _width(context: Any, *_: Any) -> Any:
    return context.get_constant(types.intp, WORDS)


@_on_cpu(load, _vector, types.Array, types.Integer)
def _load(context: Any, builder: Any, *call: Any) -> Any:
    return builder.load(_address(context, builder, *call), align=8, typ=_VECTOR)


@_on_cpu(store, types.none, types.Array, types.Integer, _Vector)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
    return context.get_dummy_value()


@_on_cpu(broadcast, _vector, types.Integer)
def _broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    halves = ir.VectorType(ir.IntType(32), 2 * WORDS)
    mask = context.cast(builder, arguments[0], signature.args[0], types.int32)
    first = builder.insert_element(halves(None), mask, ir.IntType(32)(0))
    return builder.bitcast(builder.shuffle_vector(first, first, halves(None)), _VECTOR)


@_on_cpu(lowest_bit, types.int64, _Vector)
def _lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first = builder.extract_element(arguments[0], ir.IntType(32)(0))
    return builder.and_(first, ir.IntType(64)(1))


for _name in ("xor", "and_", "or_"):
    _on_cpu(getattr(operator, _name), _vector, _Vector, _Vector)(
        lambda _, builder, __, arguments, name=_name: getattr(builder, name)(*arguments)
    )
