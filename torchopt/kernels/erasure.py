"""Type erasure, by which a loop that calls generated code is compiled only once.

Numba compiles a function again for each class of its arguments. An *erased* value is only an
address, with one more for each of its methods, so the loop's code does not depend on its class. The
addresses are constants in the finished kernel, where LLVM inlines the methods after all.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

ADDRESS = ir.IntType(8).as_pointer()


class Erased(types.Type):
    """The type of an erased value. It holds the signatures of its methods, by name."""

    def __init__(self, methods: dict[str, Any]) -> None:
        self.methods = methods
        super().__init__(f"erased({methods})")


@register_model(Erased)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Erased) -> None:
        super().__init__(manager, kind, ir.ArrayType(ADDRESS, 1 + len(kind.methods)))


def erasing(*methods: Any) -> Callable[[Any], Any]:
    """Declare that `function(job, examples)` erases the first field of the NamedTuple `job`.

    `examples` has a tuple of arguments for each of `methods`, of which only the types count. The
    result lasts until the caller returns. CUDA uses the function's body, which returns `job`.
    """

    def declare(function: Any) -> Any:
        def calls(context: Any, job: Any, examples: Any) -> dict[Any, Any]:
            kinds = [context.resolve_value_type(method) for method in methods]
            return {
                kind: context.resolve_function_type(kind, (job[0], *given), {})
                for kind, given in zip(kinds, examples, strict=True)
            }

        @type_callable(function)
        def _(context: Any) -> Any:
            def result(job: Any, examples: Any) -> Any:
                pairs = zip(methods, calls(context, job, examples).values(), strict=True)
                erased = Erased({method.__name__: _without_owner(call) for method, call in pairs})
                return types.BaseTuple.from_types([erased, *job[1:]], job.instance_class)

            return result

        @lower_builtin(function, types.Any, types.Any)
        def _(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            owner, *others = cgutils.unpack_tuple(builder, operands[0])
            parts = [cgutils.alloca_once_value(builder, owner)]
            for method, call in calls(context.typing_context, *signature.args).items():
                parts.append(_thunk(context, builder.module, method, call))
            erased = cgutils.pack_array(builder, [builder.bitcast(p, ADDRESS) for p in parts])
            return context.make_tuple(builder, signature.return_type, [erased, *others])

        return function

    return declare


@cache
def erased_method(name: str) -> Callable[..., Any]:
    """Return a device function that calls the method of this name of an erased value."""

    @intrinsic
    def call(context: Any, owner: Erased, arguments: Any) -> Any:
        method, place = owner.methods[name], 1 + list(owner.methods).index(name)

        def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            kinds = types.voidptr, *method.args
            shape = context.call_conv.get_function_type(method.return_type, kinds)
            thunk = builder.bitcast(builder.extract_value(operands[0], place), shape.as_pointer())
            values = (
                builder.extract_value(operands[0], 0),
                *cgutils.unpack_tuple(builder, operands[1]),
            )
            status, result = context.call_conv.call_function(
                builder, thunk, method.return_type, kinds, values
            )
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return method.return_type(owner, types.Tuple.from_types(method.args)), emit

    def method(owner: Any, *arguments: Any) -> Any:
        return call(owner, arguments)  # type: ignore[call-arg]

    method.__qualname__ = f"erased_{name}"  # code is linked by name
    return method


def _without_owner(call: Any) -> Any:
    return call.return_type(*call.args[1:])


def _thunk(context: Any, module: Any, method: Any, call: Any) -> Any:
    """Emit a function that makes the call, given the owner's address in place of the owner."""
    kinds = types.voidptr, *call.args[1:]
    shape = context.call_conv.get_function_type(call.return_type, kinds)
    thunk = ir.Function(module, shape, module.get_unique_name("thunk"))
    thunk.linkage = "internal"
    thunk.attributes.add("alwaysinline")
    builder = ir.IRBuilder(thunk.append_basic_block())
    address, *arguments = context.call_conv.decode_arguments(builder, kinds, thunk)
    held = context.get_value_type(call.args[0]).as_pointer()
    owner = builder.load(builder.bitcast(address, held))
    result = context.get_function(method, call)(builder, [owner, *arguments])
    context.call_conv.return_value(
        builder, context.get_return_value(builder, call.return_type, result)
    )
    return thunk
