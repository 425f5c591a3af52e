"""Ways to hold a fused model's GPU logic to its CPU chain."""

import torch

from tests.annealing.fused.cuda_checks import compile_to_ptx, emulated_warps, recorded_launches
from torchopt.annealing.engines.base import Plan
from torchopt.annealing.engines.fused.engine import FusedEngine
from torchopt.annealing.engines.fused.metropolis import metropolis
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


def assert_warps_agree(model, temperature):
    with emulated_warps(metropolis, width=4):
        in_warps = after_sweeps(model, temperature, 2)
    assert in_warps == after_sweeps(model, temperature, 2)


def compiled_to_ptx(model):
    """The names of the tasks that a run launches."""
    with recorded_launches() as launches:
        after_sweeps(model, torch.inf)
    for name, launch in launches.items():
        assert ".entry" in compile_to_ptx(*launch, hot_rows=name == "metropolis")
    return set(launches)
