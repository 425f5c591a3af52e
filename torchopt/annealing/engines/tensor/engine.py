# ruff: noqa
# mypy: ignore-errors
"""Temporary: an old path."""

from torchopt.annealing.steppers.tensor.stepper import *


class TensorEngine(TensorStepper):
    def __init__(self, model, budget, *, exact, compile=False):
        super().__init__(model, Request(model.device, budget, exact=exact, compile=compile))

    def default_chains(self, budget):
        with working_on(self.device):
            return chain_count(self.model, budget)


def open_tensor_engine(problem, device, *, may_use_cpu, exact, compile, budget):
    model = problem.tensor_model(device, exact)
    return (model.engine_type or TensorEngine)(model, budget, exact=exact, compile=compile)
