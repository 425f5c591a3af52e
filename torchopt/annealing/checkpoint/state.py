"""Converts a run to plain values and tensors, and back. The names here are the file's format."""

from typing import Any

import torch
from torch import Tensor

import torchopt
from torchopt.annealing.history import History
from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Geometric
from torchopt.annealing.strategies import Strategy


def capture(run: Run, strategy: Strategy) -> State:
    """Return the annealer's part of a checkpoint, gathered from all ranks."""
    population, gather = run.population, run.ranks.concatenate
    states, best_states = gather(population.states), gather(population.best_states)
    return {
        "run": {
            "schedule": run.schedule.temperatures(),
            "hot_share": run.hot_share,
            "most_chains": run.most_chains,
            "start_count": run.start_count,
        },
        "population": {
            # States are private to an engine and a release. Any other can read solutions.
            "states": states,
            "best_states": best_states,
            "solutions": _narrowed(run.model.decode(states)),
            "best_solutions": _narrowed(run.model.decode(best_states)),
            "energies": gather(population.energies),
            "best_energies": gather(population.best_energies),
            "best_steps": gather(population.best_steps),
        },
        "strategy": {
            "name": strategy.name,
            "version": strategy.state_version,
            "state": strategy.state(),
        },
        "engine": {
            "kind": _kind(run),
            "ranks": run.ranks.all_gather(_on_cpu(run.stepper.state())),
        },
    }


def restore(run: Run, strategy: Strategy, tree: State) -> None:
    """Start `strategy` with what is left of the budget, and put the run where `tree` left it."""
    saved, history, run.history = tree["run"], run.history, History()
    run.hot_share = saved["hot_share"]
    schedule = run.schedule if run.hot_share is None else Geometric()
    run.schedule = schedule.with_temperatures(saved["schedule"])
    strategy.start(run, saved["chains"])
    run.history, run.elapsed, run.best_energy = history, saved["elapsed"], saved["best_energy"]
    run.most_chains, run.start_count = saved["most_chains"], saved["start_count"]
    earlier = tree["strategy"]
    if (earlier["name"], earlier["version"]) == (strategy.name, strategy.state_version):
        strategy.restore(earlier["state"])

    engines, same_engine = tree["engine"]["ranks"], tree["engine"]["kind"] == _kind(run)
    run.population = _population(run, tree["population"], same_engine)
    if same_engine and len(engines) == run.ranks.size:
        run.stepper.restore(engines[run.ranks.rank])


def saved_states(run: Run, solutions: Tensor) -> Tensor:
    """Convert solutions from a file to this run's states."""
    example = run.model.decode(run.model.starts(range(1), run.seed))
    return run.model.encode(solutions.to(run.stepper.device, example.dtype, copy=True))


def _kind(run: Run) -> list[Any]:
    """Identify the layout of a stepper's states, which only the same kind of stepper can read."""
    return [torchopt.__version__, run.stepper.name, run.stepper.state_version]


def _population(run: Run, saved: dict[str, Tensor], same_engine: bool) -> Population:
    mine, model = run.population.chains, run.model
    rows = {
        name: part[mine.start : mine.stop].to(run.stepper.device) for name, part in saved.items()
    }

    def states_and_energies(prefix: str) -> tuple[Tensor, Tensor]:
        rebuilt = saved_states(run, rows[f"{prefix}solutions"])
        states = rows[f"{prefix}states"] if same_engine else rebuilt
        fits = same_engine and (states.shape, states.dtype) == (rebuilt.shape, rebuilt.dtype)
        if fits and model.decode(states).equal(model.decode(rebuilt)):
            return states, rows[f"{prefix}energies"]  # only then is a resume exact
        return rebuilt, model.energies(rebuilt)

    current, best = states_and_energies(""), states_and_energies("best_")
    return Population(mine.start, *current, *best, rows["best_steps"])


def _narrowed(solutions: Tensor) -> Tensor:
    if solutions.dtype != torch.int64:
        return solutions
    largest = max(int(solutions.max()), -int(solutions.min()))
    kinds = torch.int8, torch.int16, torch.int32
    fitting = (kind for kind in kinds if largest <= torch.iinfo(kind).max)
    return solutions.to(next(fitting, torch.int64))


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_cpu(part) for name, part in value.items()}
    return value.cpu() if isinstance(value, Tensor) else value
