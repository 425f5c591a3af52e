"""Ways to hold a fused model's GPU logic to its CPU chain."""

import torch

from torchopt.annealing.engines.base import Plan
from torchopt.annealing.engines.fused.engine import FusedEngine
from torchopt.annealing.population import Population


def after_sweeps(model, temperature, sweeps=20):
    """Two chains' states, energies and accepted moves. Rounds end in the middle of sweeps."""
    states = model.starts(range(2), 0)
    chains, steps = Population.of(states, model.energies(states)), sweeps * model.sweep
    temperatures = torch.full((-(-steps // 77), 1), temperature, dtype=torch.float64)
    engine = FusedEngine(model, states.device)
    accepted = engine.advance(chains, Plan(steps, 77, temperatures), 0, 5, -torch.inf)
    assert accepted.all()
    torch.testing.assert_close(chains.energies, model.energies(chains.states))
    return model.decode(chains.states).tolist(), chains.best_steps.tolist(), accepted.tolist()


def assert_devices_agree(problem, temperature, sweeps):
    cpu, gpu = (problem.fused_model(torch.device(name), False) for name in ("cpu", "cuda:0"))
    assert after_sweeps(cpu, temperature, sweeps) == after_sweeps(gpu, temperature, sweeps)
