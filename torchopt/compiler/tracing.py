"""Run a user's function on one state, and follow what each tensor is as an expression of it.

Expressions are kept for storages, not tensors. So views need no handling, and a write through one
reaches all the others.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchopt.compiler.changes import Domain
from torchopt.compiler.composites import COMPOSITES, decomposition, one_hot
from torchopt.compiler.errors import LIBRARIES, NotCompilableError
from torchopt.compiler.expressions import (
    Array,
    Expression,
    apply,
    cells,
    constant,
    evaluate,
    literal,
)
from torchopt.compiler.graph import MOST_NODES, Graph, Kind, Terms
from torchopt.compiler.operations import OPERATIONS, index, rearrange
from torchopt.compiler.ops import CONSTANT, TO_FLOAT32, TO_INT, WRAP
from torchopt.compiler.pointwise import COMPARISONS, ON_BOOLEANS, POINTWISE, is_nonzero

LEAST_ITERATIONS = 4  # of a Python loop, before it is taken for a recurrence
_SHAPE_ONLY = ("_like", "new_zeros", "new_ones", "new_full", "new_empty", "is_same_size")
_HOST_READS = {"tolist", "numpy", "__array__", "__dlpack__", "item", "__bool__", "__index__"}
_COPIES = ("clone", "to_copy", "copy", "fill", "zero", "convert_element_type")

Outputs = Callable[[Tensor], Iterable[Tensor]]


def trace(outputs: Outputs, state: Tensor, domain: Domain) -> Graph:
    """Trace a function of a batch of one state. Each tensor that it gives is an output's terms.

    If a Python loop carries a value from one iteration to the next, the function is traced again
    with that value stored in cells, so that every iteration has the same form.
    """
    tracer = _traced(outputs, state, Tracer(Graph(domain), set()))
    if carried := tracer.loops.carried():
        tracer = _traced(outputs, state, Tracer(Graph(domain), carried))
    return tracer.graph


def _traced(outputs: Outputs, state: Tensor, tracer: "Tracer") -> "Tracer":
    graph, states = tracer.graph, state[None].clone()
    sites = np.arange(state.numel()).reshape(states.shape)
    tracer.write(states, cells(sites, graph.stages[0].is_real))
    try:
        with torch.no_grad(), _HostReads(tracer), tracer:
            results = list(outputs(states))
    except Exception as error:
        raise NotCompilableError(f"it fails on a batch of one state ({error})") from error
    if tracer.obstacle:
        raise NotCompilableError(tracer.obstacle)
    for result in results:
        value = tracer.read(result).flattened(tuple(result.shape))
        origin = tracer.origins.get(_storage(result), "")
        graph.add(Kind.SUM, Terms(value, literal(0), result.numel(), origin), (1,))
        graph.outputs.append(graph.stages[-1])
    return tracer


class _Loops:
    """Finds the calls in the user's code whose result a loop carries to its next iteration."""

    def __init__(self) -> None:
        self._makers: dict[int, Hashable] = {}  # by storage, the call that wrote it last
        self._histories: dict[int, frozenset[Hashable]] = {}  # and the calls that led to it
        self._counts: Counter[Hashable] = Counter()

    def note(self, call: Hashable, read: list[int], written: int, is_addition: bool) -> None:
        """Record that a call read some storages and wrote one."""
        history = frozenset([call])
        for storage in read:
            if call not in (earlier := self._histories.get(storage, frozenset())):
                history |= earlier
            elif not (is_addition and self._makers[storage] == call):  # that is only a long sum
                self._counts[self._makers[storage]] += 1
        self._makers[written], self._histories[written] = call, history

    def carried(self) -> set[Hashable]:
        """Return the calls whose results were carried often."""
        return {call for call, count in self._counts.items() if count >= LEAST_ITERATIONS}


class Tracer(TorchDispatchMode):
    """Follows PyTorch's calls. It raises nothing while the user's code runs, which might catch it.

    The results of the calls in `carried` are stored in cells.
    """

    def __init__(self, graph: Graph, carried: set[Hashable]) -> None:
        super().__init__()
        self.graph, self.obstacle, self.loops, self._carried = graph, "", _Loops(), carried
        self.origins: dict[int, str] = {}  # by storage, the user's line that wrote it
        # By storage, in its own order: an expression, or why there is none. The tensor keeps it.
        self._contents: dict[int, tuple[Expression | str, Tensor]] = {}
        self._tables: dict[tuple[Any, ...], tuple[Array, Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def refuse(self, obstacle: str) -> None:
        """Record why the function cannot be compiled."""
        self.obstacle = self.obstacle or obstacle

    def varies(self, given: Any) -> bool:
        """Return whether any tensor in `given` depends on the state."""
        return any(_storage(leaf) in self._contents for leaf in tree_leaves(given))

    def read(self, given: Any, whole: bool = False) -> Expression:
        """Return an expression. A constant held as one number stays one, unless wanted `whole`."""
        if not isinstance(given, Tensor):
            return constant(given)
        if not self.varies(given):
            is_one = given.numel() == 1 or (given.numel() and not any(given.stride()))
            return constant(_array(given.flatten()[0] if is_one and not whole else given))
        content = self._contents[_storage(given)][0]
        if isinstance(content, str):
            raise NotCompilableError(content)
        return content.moved(lambda entries: _view(entries, given))

    def store(self, tensor: Tensor) -> None:
        """Keep a tensor's whole storage in cells."""
        whole = _whole(tensor)
        self.write(whole, self.graph.stored(self.read(whole), (whole.numel(),)))

    def table(self, tensor: Tensor) -> Array:
        """Return a constant in flat order, copied once however often it is looked up."""
        key = _storage(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()
        if key not in self._tables:
            values = constant(_array(tensor)).entries.ravel()
            is_single = tensor.dtype == torch.float32  # so that twice as much fits in a cache
            self._tables[key] = values.astype(np.float32) if is_single else values, tensor
        return self._tables[key][0]

    def write(self, tensor: Tensor, value: Expression, before: Expression | None = None) -> None:
        """Record a tensor's expression. For part of a storage, `before` is what it all held."""
        shape = tuple(tensor.shape) or (1,)
        self.graph.require_room(tensor.numel(), len(value.columns()))
        if before is None:
            value = value.shared()
            value = self.graph.stored(value, shape) if len(value.nodes()) > MOST_NODES else value
            order = np.argsort([-stride for stride in tensor.stride() or (1,)], kind="stable")
            content = value.moved(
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
            self.refuse(f"it draws random numbers ({name}) at {_users_line()}")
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
            self.refuse(f"it reads a value as a Python number at {_users_line()}")
        elif writes or not self.varies(first) or first.dtype != args[0].dtype:
            others = [other for other in others if not self.varies(other)]
            self._follow(op, args, kwargs, [target if writes else first, *others])
        return target.copy_(results) if scratch is not args else results

    def _follow(self, op: Any, args: Any, kwargs: Any, targets: list[Tensor]) -> None:
        """Record the results of a call. A failure counts only if an output depends on it."""
        if targets[0].is_floating_point():
            self.graph.epsilon = max(self.graph.epsilon, torch.finfo(targets[0].dtype).eps)
            self.graph.largest = max(self.graph.largest, _size(targets[0]))
        name, frame, written = op.overloadpacket.__name__, _users_frame(), _storage(targets[0])
        call = frame.f_code, frame.f_lasti, name
        self.graph.origin = self.origins[written] = _users_line()
        obstacle = f"it uses the second result of {name} at {_users_line()}" if targets[1:] else ""
        try:
            for value in tree_leaves(self._expressions(op, args, kwargs, targets)):
                target = targets[0]
                if call in self._carried or call in self.loops.carried():
                    value = self.graph.stored(value, tuple(target.shape))
                if value.is_real and not target.is_floating_point():
                    value = apply(TO_INT, value)
                is_part = target.numel() < _whole(target).numel()
                self.write(target, value, self.read(_whole(target)) if is_part else None)
                del targets[0]
        except NotCompilableError as error:
            obstacle = str(error)
        except (NotImplementedError, TypeError) as error:
            what = error if isinstance(error, NotImplementedError) else name
            obstacle = f"it uses {what} at {_users_line()}"
        self.loops.note(call, [*map(_storage, tree_leaves(args))], written, "add" in name)
        self._contents |= {_storage(target): (obstacle, target) for target in targets}

    def _expressions(self, op: Any, args: Any, kwargs: Any, results: list[Tensor]) -> Any:
        """Return the expression of the first result, or a list with those of the first few."""
        name, result = op.overloadpacket.__name__.strip("_"), results[0]
        kwargs = {key: value for key, value in kwargs.items() if key != "out"}
        if result.is_complex() or result.layout != torch.strided:
            raise NotImplementedError(f"{name} with a complex or sparse result")
        if name in _COPIES:
            return self._converted((*args, 0)[name in ("copy", "fill", "zero")], result.dtype)
        if name in POINTWISE:
            return self._pointwise(name, args, kwargs, result.dtype)
        if op.namespace != "aten":
            raise NotImplementedError(name)
        if name in OPERATIONS:
            given = dict(zip((each.name for each in op._schema.arguments), args, strict=False))
            value = OPERATIONS[name](self, op, given | kwargs, result)
            if isinstance(value, list) or OPERATIONS[name] in (rearrange, index):
                return value
            return _in_dtype(value, result.dtype)
        if not (compose := COMPOSITES.get(name) or decomposition(op)):
            raise NotImplementedError(name)
        with self:
            pairs = zip(tree_leaves(compose(*args, **kwargs)), results, strict=False)
            parts = [part.reshape(real.shape) for part, real in pairs]
        return [self.read(part) for part in parts]

    def _converted(self, source: Any, dtype: torch.dtype) -> Expression:
        value = self.read(source)
        if getattr(source, "dtype", None) == dtype:
            return value
        return is_nonzero(value) if dtype == torch.bool else _in_dtype(value, dtype)

    def _pointwise(self, name: str, args: Any, kwargs: Any, dtype: torch.dtype) -> Expression:
        """Follow an elementwise call. PyTorch first rounds single numbers to the common dtype."""
        common = torch.result_type(*args) if name in COMPARISONS else dtype

        def operand(arg: Any) -> Expression:
            is_single = not isinstance(arg, Tensor) or not arg.ndim
            is_cast = is_single and common != torch.bool
            return self._converted(arg, common) if is_cast else self.read(arg)

        build = ON_BOOLEANS.get(name) if dtype == torch.bool else None
        operands = [None if arg is None else operand(arg) for arg in args]
        return _in_dtype((build or POINTWISE[name])(*operands, **kwargs), dtype)


class _HostReads(TorchFunctionMode):
    """Catches the calls that read a tensor's memory without an operation that can be traced."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _HOST_READS and self.tracer.varies(args):
            what = "an `if`" if name == "__bool__" else f"Python or NumPy ({name.strip('_')})"
            self.tracer.refuse(f"it passes a value to {what} at {_users_line()}")
        return (one_hot if name == "one_hot" else func)(*args, **(kwargs or {}))


def _storage(value: Any) -> int:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return value.untyped_storage()._cdata if is_dense else 0


def _whole(tensor: Tensor) -> Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _view(entries: Array, tensor: Tensor) -> Array:
    """View a storage's entries as `tensor` does, with at least one dimension."""
    strides = [stride * entries.strides[0] for stride in tensor.stride() or (1,)]
    return as_strided(entries[tensor.storage_offset() :], tensor.shape or (1,), strides)


def _array(tensor: Tensor) -> Array:
    return (tensor.double() if tensor.is_floating_point() else tensor).to_dense().numpy(force=True)


def _size(floats: Tensor) -> float:
    """Return the largest finite magnitude in a tensor."""
    is_dense = _storage(floats) and floats.numel()
    return float(floats.abs().nan_to_num(0.0, 0.0).max()) if is_dense else 0.0


def _in_dtype(value: Expression, dtype: torch.dtype) -> Expression:
    """Round a value or let it overflow, as PyTorch does when it stores it in this dtype."""
    if dtype.is_floating_point:
        if dtype != torch.float32 or not value.is_real:
            return value
        is_known = value.op is CONSTANT
        with np.errstate(over="ignore"):
            return constant(np.float32(value.entries)) if is_known else apply(TO_FLOAT32, value)
    value = apply(TO_INT, value) if value.is_real else value
    if dtype in (torch.bool, torch.int64):
        return value
    limits = torch.iinfo(dtype)
    wrapped = apply(WRAP, value, literal(limits.min), literal(limits.max - limits.min))
    return (
        constant(evaluate(wrapped, lambda leaf: leaf.entries)) if value.op is CONSTANT else wrapped
    )


def _users_frame() -> Any:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    return frame


def _users_line() -> str:
    frame = _users_frame()
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
