"""Run a user's function on one state, and follow what each tensor is as an expression of it.

Expressions are kept for storages, not tensors. So views need no rules, and a write through one
reaches all the others.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchopt.compiler.composites import COMPOSITES, decomposition, one_hot
from torchopt.compiler.expressions import Array, Expression, apply, cells, constant
from torchopt.compiler.graph import Graph
from torchopt.compiler.operations import OPERATIONS
from torchopt.compiler.pointwise import ON_BOOLEANS, POINTWISE, is_nonzero
from torchopt.compiler.programs import LIBRARIES, NotCompilableError

_SHAPE_ONLY = ("_like", "new_zeros", "new_ones", "new_full", "new_empty", "is_same_size")
_HOST_READS = {"tolist", "numpy", "__array__", "__dlpack__", "item", "__bool__", "__index__"}


def trace(
    outputs: Callable[[Tensor], Iterable[Tensor]], state: Tensor, has_real_entries: bool
) -> Graph:
    """`outputs` takes a batch of one state. Each tensor that it gives is summed into an output."""
    tracer, states = Trace(Graph(state.numel(), has_real_entries)), state[None].clone()
    tracer.write(states, cells(np.arange(state.numel()).reshape(states.shape), has_real_entries))
    try:
        with torch.no_grad(), _HostReads(tracer), tracer:
            results = list(outputs(states))
    except Exception as error:
        raise NotCompilableError(f"it fails on a batch of one state ({error})") from error
    if tracer.obstacle:
        raise NotCompilableError(tracer.obstacle)
    for result in results:
        tracer.graph.add_output(tracer.read(result), tuple(result.shape))
    return tracer.graph


class Trace(TorchDispatchMode):
    """It raises nothing while the user's code runs, which might catch it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.obstacle = graph, ""
        # By storage, in its own order: an expression, or why there is none. The tensor keeps it.
        self._contents: dict[int, tuple[Expression | str, Tensor]] = {}
        self._tables: dict[tuple[Any, ...], tuple[Array, Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def varies(self, given: Any) -> bool:
        """Whether any tensor in `given` depends on the state."""
        return any(_storage(leaf) in self._contents for leaf in tree_leaves(given))

    def read(self, given: Any, whole: bool = False) -> Expression:
        """A constant that PyTorch holds as one number stays one, unless it is wanted `whole`."""
        if not isinstance(given, Tensor):
            return constant(given)
        if not self.varies(given):
            is_one = given.numel() == 1 or (given.numel() and not any(given.stride()))
            return constant(_array(given.flatten()[0] if is_one and not whole else given))
        content = self._contents[_storage(given)][0]
        if isinstance(content, str):
            raise NotCompilableError(content)
        return content.moved(lambda entries: _view(entries, given))

    def table(self, tensor: Tensor) -> Array:
        """A constant in flat order, copied once however often it is looked up."""
        key = _storage(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()
        if key not in self._tables:
            self._tables[key] = constant(_array(tensor)).entries.ravel(), tensor
        return self._tables[key][0]

    def write(self, tensor: Tensor, value: Expression, before: Expression | None = None) -> None:
        """`before` is what the whole storage held, for a write to a part of it."""
        shape = tuple(tensor.shape) or (1,)
        if before is None:
            order = np.argsort([-stride for stride in tensor.stride() or (1,)], kind="stable")
            content = self.graph.bounded(value, shape).moved(
                lambda entries: np.broadcast_to(entries, shape).transpose(order).ravel()
            )
        else:
            before = self.graph.stored(before, (_whole(tensor).numel(),))
            numbers = before.entries.copy()
            _view(numbers, tensor)[...] = self.graph.stored(value, shape).entries
            content = cells(numbers, before.is_real or value.is_real)
        self._contents[_storage(tensor)] = content, tensor

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.refuse(f"it draws random numbers ({name}){_users_line()}")
        writes = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if writes:
            changed = _storage(args[0])
            self._tables = {key: kept for key, kept in self._tables.items() if key[0] != changed}
        if not self.varies((args, kwargs)) or name.endswith(_SHAPE_ONLY):
            return op(*args, **kwargs)
        if name.strip("_") not in POINTWISE | COMPOSITES | OPERATIONS:
            with self:  # PyTorch writes many operations in terms of others
                if (results := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return results
        target = kwargs.get("out", args[0])
        # The result is found on a copy, so that the arguments still hold their old values.
        scratch = (args[0].clone(), *args[1:]) if writes and "out" not in kwargs else args
        results = op(*scratch, **kwargs)
        first, *others = tree_leaves(results) or [None]
        if not isinstance(first, Tensor):
            self.refuse(f"it reads a value as a Python number{_users_line()}")
        elif writes or not self.varies(first) or first.dtype != args[0].dtype:
            others = [other for other in others if not self.varies(other)]
            self._follow(op, args, kwargs, [target if writes else first, *others])
        return target.copy_(results) if scratch is not args else results

    def _follow(self, op: Any, args: Any, kwargs: Any, targets: list[Tensor]) -> None:
        """What cannot be followed is an obstacle only if an output comes to depend on it."""
        if targets[0].is_floating_point():
            self.graph.epsilon = max(self.graph.epsilon, torch.finfo(targets[0].dtype).eps)
        name = op.overloadpacket.__name__
        obstacle = f"it uses the second result of {name}{_users_line()}" if targets[1:] else ""
        try:
            for value in tree_leaves(self._expressions(op, args, kwargs, targets)):
                target = targets[0]
                if value.is_real and not target.is_floating_point():
                    value = apply("i64({0})", value, is_real=False)
                is_part = target.numel() < _whole(target).numel()
                self.write(target, value, self.read(_whole(target)) if is_part else None)
                del targets[0]
        except NotCompilableError as error:
            obstacle = str(error)
        except (NotImplementedError, TypeError) as error:
            what = error if isinstance(error, NotImplementedError) else name
            obstacle = f"it uses {what}{_users_line()}"
        self._contents |= {_storage(target): (obstacle, target) for target in targets}

    def _expressions(self, op: Any, args: Any, kwargs: Any, results: list[Tensor]) -> Any:
        """That of the first result, or a list with those of the first few."""
        name, result = op.overloadpacket.__name__.strip("_"), results[0]
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
        if result.is_complex() or result.layout != torch.strided:
            raise NotImplementedError(f"{name} with a complex or sparse result")
        if name in ("clone", "to_copy", "copy", "fill", "zero", "convert_element_type"):
            source = (*args, 0)[name in ("copy", "fill", "zero")]
            was_boolean = isinstance(source, Tensor) and source.dtype == torch.bool
            value = self.read(source)
            return is_nonzero(value) if result.dtype == torch.bool and not was_boolean else value
        if name in POINTWISE:
            build = (ON_BOOLEANS if result.dtype == torch.bool else POINTWISE).get(name)
            operands = [None if arg is None else self.read(arg) for arg in args]
            return (build or POINTWISE[name])(*operands, **kwargs)
        if op.namespace != "aten":
            raise NotImplementedError(name)
        if name in OPERATIONS:
            given = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
            return OPERATIONS[name](self, op, given | kwargs, result)
        if not (compose := COMPOSITES.get(name) or decomposition(op)):
            raise NotImplementedError(name)
        with self:
            pairs = zip(tree_leaves(compose(*args, **kwargs)), results, strict=False)
            parts = [part.reshape(real.shape) for part, real in pairs]
        return [self.read(part) for part in parts]


class _HostReads(TorchFunctionMode):
    """Catches the calls that read a tensor's memory without an operation that can be traced."""

    def __init__(self, tracer: Trace) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _HOST_READS and self.tracer.varies(args):
            what = "an `if`" if name == "__bool__" else f"Python or NumPy ({name.strip('_')})"
            self.tracer.refuse(f"it passes a value to {what}{_users_line()}")
        return (one_hot if name == "one_hot" else func)(*args, **(kwargs or {}))


def _storage(value: Any) -> int:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return value.untyped_storage()._cdata if is_dense else 0


def _whole(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _view(entries: Array, tensor: Tensor) -> Array:
    """Leaves always have a dimension, since one without stands for a single shared number."""
    strides = [stride * entries.strides[0] for stride in tensor.stride() or (1,)]
    return as_strided(entries[tensor.storage_offset() :], tensor.shape or (1,), strides)


def _array(tensor: Tensor) -> Array:
    return (tensor.double() if tensor.is_floating_point() else tensor).to_dense().numpy(force=True)


def _users_line() -> str:
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    return f" at {Path(frame.f_code.co_filename).name}, line {frame.f_lineno}" if frame else ""
