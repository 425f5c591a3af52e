"""A run to a tree of plain values and tensors, and back."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing.history import History, Record
from torchopt.annealing.population import Population
from torchopt.annealing.run import Run
from torchopt.annealing.strategies import Strategy
from torchopt.runtime.devices import CPU


def capture(run: Run, strategy: Strategy) -> dict[str, Any]:
    """The whole run, over all ranks."""
    population = {
        name: run.ranks.concatenate(value)
        for name, value in vars(run.population).items()
        if isinstance(value, Tensor)
    }
    # States are private to an engine and a version. Solutions are what any other can read.
    for name in ("states", "best_states"):
        solutions = run.model.decode(population[name])
        population[name.replace("states", "solutions")] = _narrowed(solutions)
    return {
        "seed": run.seed,
        "run": _attributes(run),
        "history": _plain(run.history),
        "population": _plain(population),
        "strategy": {"name": strategy.name, "state": _attributes(strategy)},
        "engine": {"name": run.engine.name, "ranks": run.ranks.all_gather(_attributes(run.engine))},
    }


def restore(run: Run, strategy: Strategy, tree: dict[str, Any]) -> None:
    """Start `strategy`, and put it and the run where `tree` left them."""
    run.schedule = _like(run.schedule, tree["run"]["schedule"], CPU)  # spares fitting it again
    strategy.start(run, tree["run"]["chains"])
    _set_attributes(run, tree["run"], CPU)
    _set_attributes(strategy, tree["strategy"]["state"], CPU)
    engines = tree["engine"]["ranks"]
    if tree["engine"]["name"] == run.engine.name and len(engines) == run.ranks.size:
        _set_attributes(run.engine, engines[run.ranks.rank], run.engine.device)
    records = [Record(*record) for record in tree["history"]["records"]]
    run.history = History(**tree["history"] | {"records": records})

    mine = run.ranks.share(run.chains)
    rows = {
        name: value[mine.start : mine.stop].to(run.engine.device)
        for name, value in tree["population"].items()
    }
    for prefix in ("", "best_"):
        rows[f"{prefix}states"] = _states(
            run, rows[f"{prefix}states"], rows.pop(f"{prefix}solutions")
        )
    run.population = Population(mine.start, **rows)
    run.clock.add(run.elapsed)


def _states(run: Run, states: Tensor, solutions: Tensor) -> Tensor:
    """The saved states if they still mean the same solutions: only then is a resume exact."""
    example = run.population.states
    solutions = solutions.to(run.model.decode(example[:1]).dtype)
    rebuilt = run.model.encode(solutions)
    fits = (states.shape, states.dtype) == (rebuilt.shape, rebuilt.dtype)
    return (
        states
        if fits and run.model.decode(states).to(solutions.device).equal(solutions)
        else rebuilt
    )


def _narrowed(solutions: Tensor) -> Tensor:
    if solutions.dtype != torch.int64:
        return solutions.clone()
    largest = max(int(solutions.max()), -int(solutions.min()))
    kinds = torch.int8, torch.int16, torch.int32
    fitting = (kind for kind in kinds if largest <= torch.iinfo(kind).max)
    return solutions.to(next(fitting, torch.int64), copy=True)


def _attributes(owner: Any) -> dict[str, Any]:
    return {name: _plain(getattr(owner, name)) for name in owner.saved}


def _set_attributes(owner: Any, saved: dict[str, Any], device: torch.device) -> None:
    for name, value in saved.items():
        setattr(owner, name, _like(getattr(owner, name), value, device))


def _plain(value: Any) -> Any:
    """A user's own object, such as a schedule, is not saved: the call supplies it again."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("torchopt."):
        return {name: _plain(part) for name, part in vars(value).items() if not callable(part)}
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    return {} if callable(value) else value


def _like(current: Any, saved: Any, device: torch.device) -> Any:
    if isinstance(saved, Tensor):
        return saved.to(device)
    if not isinstance(saved, dict):
        return saved
    parts = {name: _like(None, part, device) for name, part in saved.items()}
    if dataclasses.is_dataclass(current) and not isinstance(current, type):
        return dataclasses.replace(current, **parts)
    return current if callable(current) else parts
