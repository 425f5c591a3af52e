"""Users' plain functions of one state, compiled by Numba as they stand."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.compiler.programs import LIBRARIES, NotCompilableError, generated
from torchopt.kernels.functions import as_function, rebound
from torchopt.kernels.rules import as_rule

EVALUATOR = """
class Plain(NamedTuple):
    args: Any
    shape: Any

    def recompute(self, work):
        outputs(work[0], work[5], math.inf, self.shape, self.args)

    def update(self, work, count):
        outputs(work[0], work[5], work[5][0], self.shape, self.args)
        return count

    def prepare_next(self, work):
        pass
"""
EXCESS = {
    False: "    trial[{number}] = larger(f64({call}), 0.0)\n",
    True: "    for value in np.asarray({call}).flat:\n"
    "        trial[{number}] += larger(f64(value), 0.0)\n",
}


def plain_evaluator(
    functions: list[Callable[..., Any]], state: Tensor, args: tuple[Any, ...], sign: float
) -> Any:
    """`functions` are the energy and then the constraints. Each is called in full, if at all."""
    source, names = "def outputs(new, trial, ceiling, shape, args):\n", {}
    source += "".join(f"    trial[{number}] = 0.0\n" for number in range(1, len(functions)))
    for number, function in enumerate(functions):
        names[f"f{number}"] = compilable(function)
        edited = state.numpy().copy()
        is_array = np.ndim(function(edited, *args)) > 0
        given = state_code(state)
        if state.dtype == torch.bool or not np.array_equal(edited, state.numpy()):
            given += f".astype(np.dtype('{edited.dtype}'))"
        call = f"f{number}({given}{arguments_code(args)})"
        source += (
            EXCESS[is_array].format(number=number, call=call)
            if number
            else f"    trial[0] = {sign} * {call}\n    if trial[0] > ceiling:\n        return\n"
        )
    outputs = as_rule(generated(source, "outputs", **names), allocates=True)
    return generated(EVALUATOR, "Plain", outputs=outputs)(
        as_fields(args), (*state.shape, state.numel())
    )


def plain_epsilon(objective: Any, state: Tensor) -> float:
    """Of the least precise floats in sight. Even whole results may come from floats."""
    kinds = [
        state.numpy().dtype,
        *(np.asarray(arg).dtype for arg in objective.args if isinstance(arg, np.ndarray)),
    ]
    kinds.append(np.asarray(objective.function(state.numpy().copy(), *objective.args)).dtype)
    return float(max(np.finfo(kind).eps for kind in [*kinds, np.dtype(float)] if kind.kind == "f"))


def state_code(state: Tensor) -> str:
    """The state in its own shape, from the row `new`. `shape` ends with its size."""
    flat = f"new[: shape[{state.ndim}]]"
    lengths = "".join(f"shape[{dim}], " for dim in range(state.ndim))
    return {0: "new[0]", 1: flat}.get(state.ndim, f"{flat}.reshape(({lengths}))")


def arguments_code(args: tuple[Any, ...]) -> str:
    return "".join(f", args[{place}]" for place in range(len(args)))


def as_fields(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arrays become tensors, which follow the job to its device. The tuple is never empty."""
    arrays = map(_as_array, args)
    return *(torch.from_numpy(a.copy()) if isinstance(a, np.ndarray) else a for a in arrays), 0


def compilable(function: Any) -> Any:
    """A copy in which the lists and tensors that it and its helpers read are arrays."""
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
    return as_rule(copy, allocates=True)


def numba_obstacle(error: Exception) -> str:
    """The innermost cause in one of Numba's long messages, and the user's line."""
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
