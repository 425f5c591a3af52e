"""Programs that call users' plain functions of one state, which Numba compiles as they stand."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.compiler.changes import LISTED, NONE
from torchopt.compiler.errors import LIBRARIES, NotCompilableError
from torchopt.compiler.loops import (
    Assign,
    Buffer,
    Code,
    Function,
    Scalar,
    call,
    invoke,
    pick,
    scalar,
)
from torchopt.compiler.lowering.context import EXCESS, ROOM, TOTALS, TRIAL, WEIGHTS
from torchopt.compiler.lowering.functions import ALLOWANCE
from torchopt.compiler.lowering.runs import FACTORS
from torchopt.compiler.lowering.screening import KIND
from torchopt.compiler.ops import ABS, TO_REAL, Op, Type
from torchopt.compiler.passes.constraints import Limit, limit_for
from torchopt.compiler.render import Argument, render, render_call
from torchopt.compiler.workspace import DONE, METHODS, RECOMPUTE, REFUSED, Compiled, Expense
from torchopt.kernels.draws import below, draw
from torchopt.kernels.functions import as_function, rebound
from torchopt.kernels.jit import as_device_function, device_function
from torchopt.kernels.lanes import Array, f64, u64

SITE_COST = 10.0  # additions that a plain function is taken to make for each site

NEW = Buffer("work", "new", Type.REAL)
NUMBER = Op("number(move[2], {0}, {1})", result=Type.INT)
VIOLATIONS = [
    Op(f"violation{k}({{0}}, {{1}}, {{2}}, ({{3}}, {{4}}, {{5}}, {{6}}))") for k in (0, 1)
]
NOTHING_TOUCHED = (scalar(0),) * 3


class PlainCall(NamedTuple):
    """A user's function, and the arrays that it takes from one state, with where each starts."""

    function: Callable[..., Any]
    starts: Sequence[int]
    examples: Sequence[Array]


def compile_plain(
    calls: list[PlainCall], state: Tensor, args: tuple[Any, ...], sign: float, weighs_entries: bool
) -> Compiled:
    """Compile an objective and then its constraints. Each is called in full, if at all."""
    wrappers = {"violation0": _number_violation, "violation1": _array_violation}
    shapes, results = list[int](), []
    for number, plain in enumerate(calls):
        result, dtypes = _try(plain, state, args)
        wrappers[f"f{number}"] = _wrapped(plain, args, shapes, 0, dtypes)
        results.append(result)
    epsilon = plain_epsilon(state, args, results)
    limits = [_limit(result, epsilon) for result in results[1:]]
    screen, update, code = Code(), Code(), Code()
    screen.leave(scalar(0.0), (scalar(0.0),) * len(calls))
    update.leave(scalar(RECOMPUTE), NOTHING_TOUCHED)
    code.set(TRIAL[0], _call("f0") * sign)
    code.set(ROOM, ALLOWANCE - WEIGHTS[0] * (TRIAL[0] - TOTALS[0]))
    for number in range(1, len(calls)):
        code.set(ROOM, ROOM + WEIGHTS[number] * TOTALS[number])
    for number, limit in enumerate(limits, 1):
        with code.when(ROOM < 0):
            code.leave(scalar(REFUSED), NOTHING_TOUCHED)
        first = sum(each.entries for each in limits[: number - 1])
        entries = map(code.field, (first, first + limit.entries * weighs_entries))
        data = *entries, *(code.field(value, Type.REAL) for value in limit[1:])
        violation = VIOLATIONS[results[number].ndim > 0]
        code.set(TRIAL[number], invoke(violation, _call(f"f{number}"), FACTORS, EXCESS, *data))
        code.set(ROOM, ROOM - WEIGHTS[number] * TRIAL[number])
    code.leave(scalar(DONE), NOTHING_TOUCHED)
    cost, how = SITE_COST * state.numel(), "a plain function, called in full for each move"
    advice = "to.Rules takes a move with its own difference"
    return Compiled(
        _program([screen, update, Code(), code], wrappers, shapes, args),
        cell_dtype(state),
        state.numel(),
        limits,
        [0.0] * (LISTED + 1),
        [cost] * (LISTED + 1),
        cost,
        epsilon,
        is_serial=True,
        expenses=[Expense(origin_of(each.function), cost, how, advice) for each in calls],
    )


def compile_differences(
    functions: tuple[Callable[..., Any], ...],
    state: Tensor,
    args: tuple[Any, ...],
    sign: float,
    counts: tuple[int, ...],
) -> Compiled:
    """Compile an objective, its difference for a move, and the function that makes the move.

    A move is a whole number below each of `counts`, drawn from the bits in its description.
    """
    shapes, wrappers, example = list[int](), {"number": _number}, state.numpy()
    for name, function in zip(("total", "difference", "apply"), functions, strict=True):
        numbers = 0 if name == "total" else len(counts)
        wrappers[name] = _wrapped(
            PlainCall(function, [0], [example]), args, shapes, numbers, [None]
        )

    def with_move(code: Code, name: str) -> Scalar:
        return _call(
            name, *(invoke(NUMBER, k, code.field(count)) for k, count in enumerate(counts))
        )

    screen, update, commit, recompute = Code(), Code(), Code(), Code()
    change = screen.let(0.0)
    with screen.when(KIND > NONE):
        screen.set(change, call(TO_REAL, with_move(screen, "difference")))
    change = screen.let(pick(call(ABS, change) < math.inf, change * sign, math.inf))
    screen.leave(change, (change,))
    update.leave(scalar(DONE), NOTHING_TOUCHED)
    commit.block.append(Assign(None, with_move(commit, "apply")))
    recompute.set(TRIAL[0], _call("total") * sign)
    recompute.leave(scalar(DONE), NOTHING_TOUCHED)
    return Compiled(
        _program([screen, update, commit, recompute], wrappers, shapes, args),
        cell_dtype(state),
        state.numel(),
        [],
        [0.0] * (LISTED + 1),
        [0.0] * (LISTED + 1),
        SITE_COST * state.numel(),
        plain_epsilon(state, args, [np.asarray(functions[0](example.copy(), *args))]),
        is_serial=True,
        expenses=[
            Expense(origin_of(functions[1]), 1.0, "your difference, called for each move"),
            Expense(origin_of(functions[2]), 0.0, "your move, called when it is accepted"),
        ],
    )


@device_function
def _number(bits: int, place: int, count: int) -> int:
    return below(draw(bits, place) if place else u64(bits), count)


def _call(name: str, *numbers: Scalar) -> Scalar:
    """Call the wrapper of a user's function."""
    places = "".join(f", {{{k}}}" for k in range(1, len(numbers) + 1))
    return invoke(Op(f"{name}({{0}}, self.shapes, self.args{places})"), NEW, *numbers)


def _program(
    methods: list[Code], wrappers: dict[str, Any], shapes: list[int], args: tuple[Any, ...]
) -> Any:
    """Return a program with these bodies for `screen`, `update`, `commit` and `recompute`."""
    functions = [Function(name, [code.link()]) for name, code in zip(METHODS, methods, strict=True)]
    kind, fields = render(("fields", "numbers", "shapes", "args"), functions, **wrappers)
    numbers = torch.tensor(fields, dtype=torch.float64, device="cpu")
    arrays = map(_as_array, args)
    held = (torch.from_numpy(a.copy()) if isinstance(a, np.ndarray) else a for a in arrays)
    return kind(numbers.long(), numbers, (*shapes, 0), (*held, 0))  # no tuple may be empty


def _try(plain: PlainCall, state: Tensor, args: tuple[Any, ...]) -> tuple[Array, list[str | None]]:
    """Return a call's result, and the dtype of each argument that must be a copy of the cells."""
    copies = [np.array(example)[()] for example in plain.examples]
    result, kinds = plain.function(*copies, *args), "f" if state.is_floating_point() else "iu"
    return np.asarray(result), [
        None if given.dtype.kind in kinds and np.array_equal(given, copy) else given.dtype.name
        for given, copy in zip(plain.examples, copies, strict=True)
    ]


def _wrapped(
    plain: PlainCall,
    args: tuple[Any, ...],
    shapes: list[int],
    numbers: int,
    dtypes: list[str | None],
) -> Any:
    """Return a device function that makes the call. It reads what this appends to `shapes`."""
    arguments = []
    for start, example, dtype in zip(plain.starts, plain.examples, dtypes, strict=True):
        arguments.append(Argument(len(shapes), example.ndim, dtype))
        shapes += [start, start + example.size, *example.shape]
    caller = render_call(compilable(plain.function), tuple(arguments), numbers, len(args))
    return as_device_function(caller, allocates=True)


def cell_dtype(state: Tensor) -> torch.dtype:
    """Return the dtype in which plain functions get the state."""
    return torch.float64 if state.is_floating_point() else torch.int64


def plain_epsilon(state: Tensor, args: tuple[Any, ...], results: list[Array]) -> float:
    """Return the epsilon of the least precise floats that a plain function may use."""
    arrays = [state.numpy(), *results, *(arg for arg in args if isinstance(arg, np.ndarray))]
    kinds: list[Any] = [array.dtype for array in arrays if array.dtype.kind == "f"]
    kinds.append(np.float64)
    return float(max(np.finfo(kind).eps for kind in kinds))


def origin_of(function: Any) -> str:
    """Return the file and line at which a function begins."""
    code = getattr(function, "py_func", function).__code__
    return f"{Path(code.co_filename).name}, line {code.co_firstlineno}"


def _limit(values: Array, epsilon: float) -> Limit:
    """Allow for Numba adding in another order than NumPy, unless the values are whole."""
    finite = np.abs(values[np.isfinite(values)].astype(float))
    is_whole = np.array_equal(finite, finite.round())
    return limit_for(values.size, 0.0 if is_whole else max(float(finite.max()), 1.0), epsilon)


@device_function
def _number_violation(value: Any, factors: Array, excess: Array, limit: tuple[Any, ...]) -> float:
    """Return one entry's excess times its factor, as `passes.constraints` defines it."""
    entry, stop, margin, doubt = limit
    amount = f64(value)
    if amount <= margin:
        amount = doubt if amount > -margin else 0.0
    if entry < stop:
        amount = excess[entry] = amount * factors[entry]
    return amount


@device_function
def _array_violation(values: Any, factors: Array, excess: Array, limit: tuple[Any, ...]) -> float:
    (entry, stop, margin, doubt), total = limit, 0.0
    for value in values.flat:
        total += _number_violation(value, factors, excess, (entry, stop, margin, doubt))
        entry += 1
    return total


def compilable(function: Any) -> Any:
    """Return a copy in which the lists and tensors that it and its helpers read are arrays."""
    if not (plain := as_function(function)):
        kind = (
            "a partial; give its arguments as args="
            if isinstance(function, partial)
            else f"a {type(function).__name__}"
        )
        raise NotCompilableError(f"Numba compiles only functions, and this is {kind}")
    try:
        copy = rebound(plain, compilable)
    except RecursionError:
        raise NotCompilableError(f"{plain.__name__} calls itself") from None
    copy.__globals__.update({name: _as_array(value) for name, value in copy.__globals__.items()})
    for cell in copy.__closure__ or ():
        cell.cell_contents = _as_array(cell.cell_contents)
    return as_device_function(copy, allocates=True)


def numba_obstacle(error: Exception) -> str:
    """Return the innermost cause in one of Numba's long messages, with the user's line."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    text = re.sub(r"Raised from (.*) \((\d+)\)", r'\nFile "\1", line \2', text)
    places = [
        place
        for place in re.finditer(r'File "([^"<]+)", line (\d+)', text)
        if not place[1].startswith(LIBRARIES)
    ]
    before = text[: places[0].start()] if places else text
    causes = re.split(r"Failed in nopython mode pipeline \(step: .*\)", before)
    cause = causes[-1].strip().partition("\n")[0].rstrip(":. ")
    if call := re.search(r">>> (.*)", causes[-1]):
        cause = f"no version of {call[1].strip()}"
    where = f" at {Path(places[0][1]).name}, line {places[0][2]}" if places else ""
    return f"Numba cannot compile it{where} ({cause})"


def _as_array(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, list):
        with suppress(ValueError):  # it is ragged
            array = np.array(value)
            return array if array.dtype.kind in "biuf" else value
    return value
