"""Which engine runs a problem, and on which device."""

from typing import Any

import torch

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine
from torchopt.annealing.engines.fused.engine import FusedEngine
from torchopt.annealing.engines.probe import faster_engine
from torchopt.annealing.problem import Problem
from torchopt.kernels import cuda_compiler
from torchopt.kernels.errors import KernelError
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.progress import notice_once


def open_engine(
    problem: Problem,
    engine: str,
    device: torch.device,
    *,
    may_use_cpu: bool,
    exact: bool,
    budget: Budget,
    chains: int | None,
    compile: bool = False,
    one_temperature: bool = True,
) -> Engine:
    """`may_use_cpu` says that `device` came from "auto", so the CPU may stand in for it.

    `one_temperature` says that all chains will always share theirs.
    """
    fused = choose("engine", engine, {"auto": problem.has_rules, "fused": True, "tensor": False})
    options: dict[str, Any] = {"may_use_cpu": may_use_cpu, "exact": exact, "compile": compile}
    if own := problem.own_engine(engine, device, budget=budget, chains=chains, **options):
        return own
    if fused and not problem.has_rules:
        raise InputError(f"{type(problem).__name__} has no move rules for the fused engine")
    is_named_gpu = device.type == "cuda" and not may_use_cpu
    if fused and is_named_gpu and (obstacle := cuda_compiler.obstacle(device)):
        if engine == "fused":
            raise KernelError(obstacle)
        notice_once(f"running on the slower tensor engine: {obstacle}")
        fused = False
    if not fused:
        from torchopt.annealing.engines.tensor import open_tensor_engine

        return open_tensor_engine(problem, device, budget=budget, **options)
    if compile:
        notice_once("compile=True adds nothing here: the fused engine is always compiled")

    def build(device: torch.device) -> Engine:
        model = problem.fused_model(device, exact)
        own = model.engine(device, budget, chains) if one_temperature else None
        return own or FusedEngine(model, device)

    if device.type == "cuda" and may_use_cpu:
        return faster_engine(build, device, budget, chains)
    return build(device)
