"""Which engine runs a problem, and on which device."""

import torch

from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine
from torchopt.annealing.engines.fused.engine import FusedEngine, gpu_is_faster
from torchopt.annealing.problem import Problem
from torchopt.kernels import cuda_compiler
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError, choose
from torchopt.runtime.progress import notice_once


def wants_fused(problem: Problem, engine: str) -> bool:
    fused = choose("engine", engine, {"auto": problem.has_rules, "fused": True, "tensor": False})
    if fused and not problem.has_rules:
        raise InputError(f"{type(problem).__name__} has no move rules for the fused engine")
    return fused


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
) -> Engine:
    """`may_use_cpu` says that `device` came from "auto", so the CPU may stand in for it."""
    fused = wants_fused(problem, engine)
    if fused and device.type == "cuda":
        obstacle = cuda_compiler.obstacle(device)
        if may_use_cpu:
            if obstacle:
                notice_once(f"running on the CPU: {obstacle}")
            if obstacle or not gpu_is_faster(problem.fused_sweep(), budget, chains):
                device = CPU
        elif obstacle:
            if engine == "fused":
                raise InputError(obstacle)
            notice_once(f"running on the slower tensor engine: {obstacle}")
            fused = False
    if fused:
        return FusedEngine(problem.fused_model(device, exact), device)

    from torchopt.annealing.engines.tensor import open_tensor_engine

    return open_tensor_engine(
        problem, device, may_use_cpu=may_use_cpu, exact=exact, compile=compile, budget=budget
    )
