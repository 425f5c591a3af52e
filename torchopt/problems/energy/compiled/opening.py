"""Open the fused engine for a user's problem, or else say why the tensor engine has it."""

from functools import partial

import torch
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine
from torchopt.annealing.engines.probe import faster_engine
from torchopt.annealing.engines.tensor import open_tensor_engine
from torchopt.compiler.plain import numba_obstacle
from torchopt.compiler.programs import NotCompilableError
from torchopt.kernels.errors import KernelError
from torchopt.problems.energy.compiled.engine import CompiledEngine
from torchopt.problems.energy.problem import Energy
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError


def open_compiled_engine(
    problem: Energy,
    insists: bool,
    device: torch.device,
    *,
    may_use_cpu: bool,
    exact: bool,
    budget: Budget,
    chains: int | None,
    compile: bool,
) -> Engine:
    """`insists` refuses the tensor engine."""

    def retreat(on: torch.device, may_move: bool, reason: str) -> Engine:
        if insists:
            raise InputError(f"the energy cannot be compiled for the fused engine: {reason}")
        problem.without_compiling(reason)
        return open_tensor_engine(
            problem, on, may_use_cpu=may_move, exact=exact, compile=compile, budget=budget
        )

    def opened(on: torch.device) -> CompiledEngine:
        try:
            model = problem.model(CPU, on, exact)
        except RuntimeError:  # its functions may hold tensors on a GPU
            if device == CPU:
                raise
            model = problem.model(device, on, exact)
        build = partial(problem.compiled, model, exact)
        try:
            return CompiledEngine(model, build, partial(retreat, on, False), budget, exact)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise NotCompilableError(numba_obstacle(error)) from error
        except (InputError, KernelError, NotCompilableError):
            raise
        except Exception as error:  # Numba's Python is not quite Python
            raise NotCompilableError(f"its compiled form fails with {error!r}") from error

    try:
        if device != CPU and may_use_cpu:
            return faster_engine(opened, device, budget, chains)
        return opened(device)
    except (NotCompilableError, KernelError) as error:
        return retreat(device, may_use_cpu, str(error))
