"""Helpers that open a problem's search, and compare its chains on the CPU and a GPU."""

import torch

from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.search import Request
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.fused.stepper import FusedStepper


def search_of(problem, device="cpu", budget=None, **request):
    """Return the search that `problem` describes for such a run."""
    device = torch.empty(0, device=device).device
    return problem.search(Request(device, budget or Budget(steps=1), **request))


def after_sweeps(model, temperature, sweeps=20):
    """Run two chains in rounds that end in mid-sweep, and return their states and counts."""
    states = model.starts(range(2), 0)
    chains, steps = Population.of(states, model.energies(states)), sweeps * model.sweep
    temperatures = torch.full((-(-steps // 77), 1), temperature, dtype=torch.float64)
    engine = FusedStepper(model, states.device)
    accepted = engine.advance(chains, Plan(steps, 77, temperatures), 0, 5, -torch.inf)
    assert accepted.all()
    torch.testing.assert_close(chains.energies, model.energies(chains.states))
    return model.decode(chains.states).tolist(), chains.best_steps.tolist(), accepted.tolist()


def assert_devices_agree(problem, temperature, sweeps):
    cpu, gpu = (search_of(problem, name, chains=2).stepper.model for name in ("cpu", "cuda:0"))
    assert after_sweeps(cpu, temperature, sweeps) == after_sweeps(gpu, temperature, sweeps)
