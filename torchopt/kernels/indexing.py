"""A pipeline for users' functions, in which a checked index costs one comparison.

Numba adds the length to a negative index and then checks both ends, at every access. Here an index
that is in range as it stands passes one test, and only another takes the long way.
"""

from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.compiler import DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.imputils import impl_ret_borrowed
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import GenericRewrites
from numba.extending import intrinsic

from torchopt.kernels.linking import LinkOnly


class QuickIndices(LinkOnly):
    """Compiles a function whose integer indices of arrays go through `_checked`."""

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_CheckIndices, GenericRewrites)
        passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=False)
class _CheckIndices(FunctionPass):
    """Rewrites each `array[index]` as `array[_checked(array, index)]`."""

    _name = "torchopt_check_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                value = getattr(statement, "value", None)
                if isinstance(statement, ir.SetItem):
                    statement.index = _call_checked(block, statement.target, statement.index)
                elif isinstance(value, ir.Expr) and value.op == "getitem":
                    value.index = _call_checked(block, value.value, value.index)
                block.append(statement)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


def _call_checked(block: Any, array: Any, index: Any) -> Any:
    function, result = (block.scope.make_temp(index.loc) for _ in range(2))
    block.append(ir.Assign(ir.Global("checked", _checked, index.loc), function, index.loc))
    block.append(
        ir.Assign(ir.Expr.call(function, (array, index), (), index.loc), result, index.loc)
    )
    return result


@intrinsic(prefer_literal=True)
def _checked(context: Any, array: Any, index: Any) -> Any:
    """Return integer indices of an array as unsigned ones in range, and any other as it is."""
    parts: Any = index if isinstance(index, types.BaseTuple) else [index]
    are_integers = all(part in types.signed_domain for part in map(types.unliteral, parts))
    if not (isinstance(array, types.Array) and are_integers and 0 < len(parts) <= array.ndim):
        return index(array, index), _unchanged

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        lengths = cgutils.unpack_tuple(
            builder, context.make_array(array)(context, builder, operands[0]).shape
        )
        values = cgutils.unpack_tuple(builder, operands[1]) if parts is index else operands[1:]
        places = [
            _in_range(context, builder, context.cast(builder, value, kind, types.intp), length)
            for value, kind, length in zip(values, parts, lengths, strict=False)
        ]
        return cgutils.pack_array(builder, places) if parts is index else places[0]

    result = types.UniTuple(types.uintp, len(parts)) if parts is index else types.uintp
    return result(array, index), emit


def _unchanged(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    return impl_ret_borrowed(context, builder, signature.return_type, operands[1])


def _in_range(context: Any, builder: Any, index: Any, length: Any) -> Any:
    place = cgutils.alloca_once_value(builder, index)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, length)):
        wrapped = builder.add(index, length)
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", wrapped, length)):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
        builder.store(wrapped, place)
    result = builder.load(place)
    # Numba's own check follows, which LLVM can then drop.
    builder.assume(builder.icmp_signed(">=", result, result.type(0)))
    builder.assume(builder.icmp_signed("<", result, length))
    return result
