"""A digest of the code and data that a value reaches, the same in every process.

It follows a function's bytecode, defaults, closure, globals and imports, the attributes that it
names in modules, and the contents of containers, arrays and objects. Comments, file names and the
devices of tensors do not count. An installed library's code counts by its name alone, so that it
may be upgraded. Bytecode differs between versions of Python, and so does a function's digest.

Stored checkpoints and studies hold these digests, so what they are for a value must not change.
"""

import dis
import hashlib
import re
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_DEVICE = re.compile(r"cpu|cuda(:\d+)?")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1] / "_")[:-1])
_LIBRARY_PATH = re.compile(r"^<frozen |\b(site|dist)-packages\b")
# Their objects differ from one process to the next, and define no problem.
_SERVICES = re.compile(
    r"(_?io|_?thread(ing)?|concurrent|logging|multiprocessing|queue|tempfile|rich|tqdm|matplotlib"
    r"|random|numpy\.random|torch\.utils\.tensorboard)\b"
)
_PASSED_OVER = b"passing;"
UNRECORDED = hashlib.sha256(_PASSED_OVER).hexdigest()[:16]  # the part of a value that did not count
MOST_NAMED_KEYS, LONGEST_NAME = 32, 120
_ORDER_DEPTH = 8

Reached = Iterator[tuple[str, Any]]  # what to add to the name, and the value there


def digest(*values: Any, packages: Collection[str] = ()) -> str:
    """Hash values to sixteen hex digits. The code of `packages` counts even if it is installed."""
    parts = _Walk(packages, on_any_device=False).digests({"": values})
    return hashlib.sha256(repr(sorted(parts.items())).encode()).hexdigest()[:16]


def digest_parts(values: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each variable and attribute reached, by a name such as "energy.weights".

    Comparing these tells what was edited since a run was saved. A saved run may go on with another
    device, so the name of one, such as "cuda:0", does not count here.
    """
    return _Walk((), on_any_device=True).digests(values)


class _Walk:
    """Visits every object that can be reached from some values, and hashes each under its name."""

    def __init__(self, packages: Collection[str], on_any_device: bool) -> None:
        self.packages, self.on_any_device = packages, on_any_device
        self.pending: deque[tuple[str, Any]] = deque()
        self.parts: dict[str, Any] = defaultdict(hashlib.sha256)
        self.seen: dict[int, tuple[str, Any]] = {}  # holding each value keeps its id its own
        self.words: set[str] = set()  # every name and string in the code so far
        self.modules: dict[ModuleType, set[str]] = {}  # with the words already looked up
        self.orders: dict[tuple[int, int], tuple[str, Any]] = {}  # by id and depth

    def digests(self, values: Mapping[str, Any]) -> dict[str, str]:
        self.pending.extend(values.items())
        while self.pending:
            while self.pending:
                self.visit(*self.pending.popleft())
            self.pending.extend(self.module_attributes())
        return {name: part.hexdigest()[:16] for name, part in self.parts.items()}

    def visit(self, name: str, value: Any) -> None:
        part = self.parts[name]
        if type(value) in _PLAIN:
            is_passed_over = self.on_any_device and _is_device(value)
            part.update(_PASSED_OVER if is_passed_over else f"{value!r};".encode())
        elif type(value) is memoryview:
            part.update(value)
        elif id(value) in self.seen and type(value) is not tuple:
            part.update(f"as {self.seen[id(value)][0]};".encode())
        else:
            self.seen[id(value)] = name, value
            reached = list(self._inside(value))
            part.update(f"{len(reached)} parts;".encode())
            self.pending.extend(((name + more)[:LONGEST_NAME], inner) for more, inner in reached)

    def module_attributes(self) -> Reached:
        for module, done in self.modules.items():
            for word in sorted(self.words.intersection(vars(module)) - done):
                done.add(word)
                if not word.startswith("__"):
                    yield f"{module.__name__}.{word}", vars(module)[word]

    def _is_library(self, module: str | None, file: str | None) -> bool:
        if (package := str(module).partition(".")[0]) in self.packages:
            return False
        return module in sys.builtin_module_names or _is_installed(package, file or "")

    def _inside(self, value: Any) -> Reached:
        if isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, CodeType):
            self.words.update(value.co_names, (c for c in value.co_consts if isinstance(c, str)))
            yield "", (value.co_code, value.co_exceptiontable, value.co_names, value.co_consts)
            yield "", value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        elif isinstance(value, ModuleType):
            yield "", value.__name__
            if not self._is_library(value.__name__, vars(value).get("__file__")):
                self.modules[value] = set()
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, MethodType):
            yield from (("", value.__func__), ("", value.__self__))
        elif isinstance(value, BuiltinFunctionType):
            yield from (("", value.__name__), ("", value.__self__))
        elif isinstance(value, partial):
            yield from (("", value.func), ("", value.args), ("", value.keywords))
        elif isinstance(value, property):
            yield "", value.fget
        elif isinstance(value, cached_property):
            yield "", value.func
        elif isinstance(value, torch.Tensor | np.ndarray | np.generic):
            yield from (("", piece) for piece in _array(value))
        else:
            yield "", type(value)
            yield from self._contents(value)

    def _function(self, function: FunctionType) -> Reached:
        code, scope = function.__code__, function.__globals__
        if not self._is_library(scope.get("__name__"), code.co_filename):
            constants = (None if c is function.__doc__ else c for c in code.co_consts)
            yield "", code.replace(co_consts=tuple(constants))
            yield "", (function.__defaults__, function.__kwdefaults__)
            yield from _attributes(vars(function))
            for operation, name in _outside_names(code):
                if operation == "IMPORT_NAME":
                    yield from self._imports(name, scope.get("__package__"))
                elif name in scope and not name.startswith("__"):
                    yield f".{name}", scope[name]
        elif hasattr(function, "__wrapped__"):
            yield "", function.__wrapped__
            return
        else:
            yield "", function.__qualname__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                yield f".{name}", cell.cell_contents

    def _imports(self, name: str, package: str | None) -> Reached:
        """Yield the modules that an import in a function's body loads, apart from libraries."""
        for full in [name, f"{package}.{name}".rstrip(".")] if package else [name]:
            with suppress(ImportError, ValueError):
                spec = find_spec(top := full.partition(".")[0])
                if spec and not self._is_library(top, spec.origin):
                    yield from (("", import_module(full)), ("", import_module(top)))

    def _class(self, kind: type) -> Reached:
        yield "", kind.__name__
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        # A class made by exec() claims to be a builtin, but unlike one it can be changed.
        is_made_by_exec = kind.__module__ == "builtins" and "__module__" in vars(kind)
        is_in_a_script = (
            kind.__module__ == "__main__"
        )  # `file` may then be a profiler's or pytest's
        if is_made_by_exec or is_in_a_script or not self._is_library(kind.__module__, file):
            yield "", kind.__bases__
            for name, member in sorted(vars(kind).items()):
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
                    yield f".{name}", member

    def _contents(self, value: Any) -> Reached:
        module = str(type(value).__module__)
        if isinstance(value, torch.device | torch.Generator) or _SERVICES.match(module):
            return
        if isinstance(value, Mapping | set | frozenset | list | tuple | deque):
            yield from self._items(value)
        elif isinstance(value, torch.nn.Module):
            yield from _network(value)
        elif module.startswith("scipy.sparse") and hasattr(value, "tocoo"):
            entries = value.tocoo()
            yield "", (entries.shape, entries.coords, entries.data)
        elif module.startswith("pandas") and hasattr(value, "to_numpy"):
            yield "", (value.to_numpy(), [axis.to_numpy() for axis in getattr(value, "axes", ())])
        elif module.startswith("torchopt.") and hasattr(value, "contents"):
            yield "", value.contents()
        elif hasattr(type(value), "__wrapped__") or "__wrapped__" in getattr(value, "__dict__", ()):
            yield "", value.__wrapped__  # a Numba function, a cache, a static method
        else:
            yield from _pickled(value)

    def _items(self, value: Collection[Any]) -> Reached:
        if isinstance(value, Mapping):
            for key in sorted(value, key=self._order):
                is_named = isinstance(key, str) and len(value) <= MOST_NAMED_KEYS
                yield from (("", key), (f"[{key!r}]" if is_named else "", value[key]))
        elif isinstance(value, set | frozenset):
            yield "", sorted(value, key=self._order)
        elif _PLAIN.issuperset(map(type, value)) and not any(map(_is_device, value)):
            yield "", repr(list(value))
        else:
            yield from (("", item) for item in value)
        if isinstance(value, Mapping | list | tuple):  # a subclass may have attributes too
            yield from _attributes(getattr(value, "__dict__", {}))

    def _order(self, key: Any, depth: int = _ORDER_DEPTH) -> str:
        """Return a sort key that is the same in every process. It looks `depth` references deep."""
        if type(key) in _PLAIN:
            return repr(key)
        if type(key) is memoryview:
            return repr(key.tobytes())
        if not depth:
            return ""
        if isinstance(key, type | FunctionType | ModuleType):
            return getattr(key, "__name__", "")
        if (id(key), depth) not in self.orders:
            nearer = partial(self._order, depth=depth - 1)
            if isinstance(key, Mapping | set | frozenset):
                parts = sorted(map(nearer, key.items() if isinstance(key, Mapping) else key))
            else:
                parts = [nearer(inner) for _, inner in self._inside(key)]
            self.orders[id(key), depth] = hashlib.sha256(repr(parts).encode()).hexdigest(), key
        return self.orders[id(key), depth][0]


@cache
def _is_installed(package: str, file: str) -> bool:
    """Return whether `file` belongs to a library, also one that `pip install --target` placed."""
    if file.startswith(_LIBRARY_FOLDERS) or _LIBRARY_PATH.search(file):
        return True
    homes = (folder.parent for folder in Path(file).parents if folder.name == package)
    return any(any(home.glob(f"{package}-*.dist-info")) for home in homes)


def _is_device(value: Any) -> bool:
    return type(value) is str and _DEVICE.fullmatch(value) is not None


def _attributes(members: Mapping[str, Any]) -> Reached:
    return ((f".{name}", members[name]) for name in sorted(members) if not name.startswith("__"))


def _network(network: torch.nn.Module) -> Reached:
    """Yield a PyTorch module's weights, parts, hooks and own attributes."""
    members = vars(network)
    public = {name: part for name, part in members.items() if name[0] != "_"}
    yield from _attributes(public | network._parameters | network._buffers | network._modules)
    hooks = *network._forward_pre_hooks.values(), *network._forward_hooks.values()
    yield "", (hooks, getattr(network, "code", None))  # TorchScript has its source
    if not type(network).__module__.startswith("torch."):
        private = members.keys() - vars(torch.nn.Module()).keys() - public.keys()
        yield from _attributes({name: members[name] for name in private})


def _pickled(value: Any) -> Reached:
    """Yield what pickle would keep of an object, apart from its cached properties."""
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # each class refuses in its own way
        recipe = None, (), getattr(value, "__dict__", None)
    if isinstance(recipe, str):
        yield "", recipe
        return
    arguments, state = [*recipe, None][1:3]
    yield "", arguments
    if isinstance(state, dict) and all(isinstance(name, str) for name in state):
        kind = type(value)
        cached = {name for name in state if isinstance(getattr(kind, name, None), cached_property)}
        yield from _attributes({name: state[name] for name in state.keys() - cached})
    else:
        yield "", state


def _array(array: Any) -> tuple[Any, ...]:
    label = f"{array.dtype}{list(array.shape)}"
    if isinstance(array, np.ma.MaskedArray):
        return array.filled(), np.ma.getmaskarray(array)
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu()
        if array.layout != torch.strided:
            entries = array.to_sparse_coo().coalesce()
            return label, entries.indices(), entries.values()
        flat = array.resolve_conj().reshape(-1).contiguous()
        array = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    if array.dtype.hasobject:
        return label, array.tolist()
    return label, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@cache
def _outside_names(code: CodeType) -> tuple[tuple[str, str], ...]:
    """Return the globals that `code` reads and the modules that it imports, with the opcodes."""
    wanted = "LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME"
    found = {(i.opname, i.argval) for i in dis.get_instructions(code) if i.opname in wanted}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found.update(_outside_names(constant))
    return tuple(sorted(found))
