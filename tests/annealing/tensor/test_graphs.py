"""A run that may replay graphs must equal one that may not, whatever the user's functions do."""

import itertools
import random
import time
import types

import numpy as np
import pytest
import torch
from torch import nn

import torchopt as to
from tests.annealing.tensor.examples import advance, couplings, open_chains, rastrigin, spin_glass
from torchopt.annealing.steppers.tensor import runner

CALLS, COUNTER = 0, itertools.count()
SETTINGS = types.ModuleType("settings")
SETTINGS.calls = 0


pytestmark = pytest.mark.gpu


@pytest.fixture
def device():
    return "cuda"


def refuse_replay(*_):
    raise runner.UnreplayableError("is refused by this test")


def run(problem, device, between=lambda population: None):
    engine, population = open_chains(problem, 24, device)
    advance(engine, population, 20)
    between(population)
    advance(engine, population, 20, temperature=0.1, first=20)
    return population.states, engine._runner.replays


def on_a_line(energy):
    return to.Energy(
        energy,
        lambda x, source: x + torch.randn(x.shape, generator=source),
        lambda chains, source: torch.rand(chains, 3, generator=source),
    )


class Bowl:
    """A user's class, with a method that has state but is never called."""

    def __init__(self, device):
        self.centre, self.scales = torch.ones(3, device=device), np.array([2.0])

    def __call__(self, x):
        return self.squares(x).sum(1) * float(self.scales[0]) * np.pi

    def squares(self, x):
        return (x - self.centre) ** 2

    def stamp(self):
        return time.time()


def network(device):
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    for weight in module.parameters():
        nn.init.normal_(weight, generator=torch.Generator().manual_seed(0))
    return to.Continuous(module, [(-1, 1)] * 3)


REPLAYABLE = {
    "ready-made": lambda device: spin_glass(device=device),
    "user's proposal": lambda device: on_a_line(rastrigin),
    "object": lambda device: on_a_line(Bowl(device)),
    "continuous": lambda device: to.Continuous(rastrigin, [(-5, 5)] * 3),
    "module": network,
    "tour": lambda device: to.TSP.random(9, seed=0, fixed_edges=[(0, 1)]),
    "ising": lambda device: to.Ising(couplings(6)),
    "assignment": lambda device: to.QAP(couplings(5), couplings(5, 1)),
}


@pytest.mark.parametrize("kind", REPLAYABLE)
def test_a_replayed_run_equals_an_eager_one(kind, device, monkeypatch, capsys):
    problem = REPLAYABLE[kind](device)
    states, replays = run(problem, device)
    assert replays, capsys.readouterr().err
    monkeypatch.setattr(runner, "require_replayable", refuse_replay)
    expected, replays = run(problem, device)
    assert not replays
    torch.testing.assert_close(states, expected)


def counts_in_a_closure():
    calls = 0

    def energy(x):
        nonlocal calls
        calls += 1
        return x.sum(1) * (1 if calls < 1000 else -1)  # no trial would ever see the change

    return energy


def counts_in_a_global(x):
    global CALLS
    CALLS += 1
    return x.sum(1)


def counts_in_a_module(x):
    SETTINGS.calls += 1
    return x.sum(1)


class CountsInItsClass:
    calls = 0

    def __call__(self, x):
        self.note()
        return x.sum(1)

    def note(self):
        type(self).calls += 1


class CountsInItself(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x.sum(1)


def with_state(state, use):
    return lambda x: x.sum(1) + 0 * bool(use(state))


UNREPLAYABLE = {
    "closure": counts_in_a_closure(),
    "global": counts_in_a_global,
    "module attribute": counts_in_a_module,
    "class attribute": CountsInItsClass(),
    "nn.Module": CountsInItself(),
    "decorated": torch.no_grad()(counts_in_a_closure()),
    "log": with_state([], lambda log: log.append(1)),
    "array": with_state(np.zeros(1), lambda counts: np.add(counts, 1, out=counts)),
    "iterator": lambda x: x.sum(1) + next(COUNTER),
    "random": lambda x: x.sum(1) * random.random(),
    "numpy generator": lambda x: x.sum(1) * np.random.default_rng().random(),
    "clock": lambda x: x.sum(1) + time.perf_counter(),
    "branch": lambda x: x.sum(1) if x.sum() > 0 else -x.sum(1),
    "item": lambda x: x.sum(1) + x.max().item(),
    "mask": lambda x: x.sum(1) + x[x > 0].sum(),
    "list": lambda x: x @ torch.tensor([1.0, 2.0, 3.0]),
}


@pytest.mark.parametrize("kind", UNREPLAYABLE)
def test_a_step_that_cannot_be_replayed_runs_eagerly_and_says_so_once(kind, device, capsys):
    _, replays = run(on_a_line(UNREPLAYABLE[kind]), device)
    assert not replays
    assert capsys.readouterr().err.count("running without CUDA graphs") == 1


CHANGES = {
    "number": lambda bowl, population: bowl.scales.fill(-1.0),
    "new tensor": lambda bowl, population: setattr(bowl, "centre", 9 * bowl.centre),
    "same tensor": lambda bowl, population: bowl.centre.mul_(9),
    "new population": lambda bowl, population: setattr(population, "states", -population.states),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_graph_is_captured_again_when_data_changes_between_launches(change, device, monkeypatch):
    def changed_run():
        bowl = Bowl(device)
        return run(on_a_line(bowl), device, lambda population: CHANGES[change](bowl, population))

    states, replays = changed_run()
    assert replays
    monkeypatch.setattr(runner, "require_replayable", refuse_replay)
    torch.testing.assert_close(states, changed_run()[0])


def test_a_failed_capture_leaves_the_gpu_usable(capsys):
    def energy(x):
        torch.cuda.synchronize()  # no operation shows this
        return x.sum(1)

    assert not run(on_a_line(energy), "cuda")[1]
    assert "could not be captured" in capsys.readouterr().err
    assert torch.rand(3, device="cuda").isfinite().all()
