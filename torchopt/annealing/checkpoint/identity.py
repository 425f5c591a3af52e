"""What makes two calls the same run. The device, the engine and the ranks may change."""

import hashlib
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.budget import Budget
from torchopt.annealing.driver import Driver
from torchopt.annealing.problem import Problem
from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Schedule
from torchopt.annealing.strategies import Strategy
from torchopt.runtime.digest import digest_parts

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # each has its own bytecode
CHECKED_SOLUTIONS = 32


class Identity:
    """A call's options, by the names that a refusal uses, and the user's code that it reaches."""

    def __init__(
        self,
        problem: Problem,
        budget: Budget,
        schedule: Schedule,
        strategy: Strategy | None,
        initial: Tensor | None,
        seed: int | None,
        chains: int | None,
    ) -> None:
        self.has_code = bool(problem.code())
        options = dict(vars(strategy)) if strategy else {}
        observables = options.pop("observables", None)
        self._code = problem.code() | {"class": type(problem), "observables": observables}
        self._parts = digest_parts(self._code)  # before anything calls it
        self._options: State = {
            "problem": f"{type(problem).__name__} {_checksum(*problem.contents())}",
            "seconds": None if budget.open_ended else budget.seconds,
            "steps": budget.steps,
            "target": float(f"{problem.sign * budget.target:.12g}") if budget.has_target else None,
            "schedule": (
                _sampled(schedule, 5)
                if schedule.is_complete
                else [type(schedule).__name__, *vars(schedule).values()]
            ),
            "schedule curve": schedule.is_complete and _checksum(_sampled(schedule, 1001)),
            "strategy": strategy and strategy.name,
            "strategy options": strategy and options,
            "initial": None if initial is None else _checksum(initial),
            "seed": seed,
            "chains": chains,
        }

    def state(self) -> State:
        """What the run itself has changed, such as a count of calls, defines nothing."""
        self._parts = dict(self._parts.items() & digest_parts(self._code).items())
        return {"call": self._options, "code": {"python": PYTHON, "parts": self._parts}}

    def difference(self, saved: State) -> str | None:
        """The first way in which the `saved` run is another."""
        same_kind = saved["call"]["problem"].split()[0] == self._options["problem"].split()[0]
        if same_kind and saved["code"]["python"] == PYTHON:
            parts = saved["code"]["parts"]
            if edited := [name for name in parts if self._parts.get(name) != parts[name]]:
                return f"belongs to another problem ({min(edited, key=len)} has changed)"
            self._parts = parts
        # A seed or a number of chains that the call leaves open is the checkpoint's.
        used = {"seed": saved["seed"], "chains": saved["call"]["chains"] or saved["run"]["chains"]}
        left_open = {name: used[name] for name in used if self._options[name] is None}
        return _first_difference(saved["call"] | used, self._options | left_open)


def changed_value(driver: Driver, saved: State) -> str | None:
    """Evaluate the best saved solutions again, for what no digest sees, such as an edited file."""
    energies, solutions = (
        saved["population"][f"best_{name}"] for name in ("energies", "solutions")
    )
    rows = energies.argsort()[: int(energies.isfinite().sum())]
    if not len(rows):
        return None
    rows = rows[torch.arange(CHECKED_SOLUTIONS, device="cpu") % len(rows)]
    then, now, again = energies[rows], *(driver.energies(solutions[rows]) for _ in range(2))
    noise = (now - again).abs().nan_to_num(0.0).max()
    # Float32 sums differ between devices, by a share of their terms rather than of their total.
    means = np.abs([record[3] for record in saved["history"]["records"]])
    rounding = 1e-4 * then.abs() + 1e-6 * np.nanmax(means, initial=0.0)
    for row in (~((now - then).abs() <= 8 * noise + rounding)).nonzero()[:1, 0]:
        was, has = (driver.progress.sign * float(energy[row]) for energy in (then, now))
        return f"belongs to another problem (a solution that was worth {was:.9g} is now {has:.9g})"
    return None


def _first_difference(saved: State, call: State) -> str | None:
    """Options added since the save do not count."""
    for name, value in saved.items():
        given = call.get(name, value)
        if isinstance(value, dict) and isinstance(given, dict):
            if found := _first_difference(value, given):
                return found
        elif given != value:
            if name == "problem":
                return f"belongs to another problem ({value}, not {given})"
            return f"was made with {name}={value}, not {given}"
    return None


def _sampled(schedule: Schedule, count: int) -> list[float]:
    progress = np.linspace(0.0, 1.0, count)
    return [float(f"{temperature:.9g}") for temperature in schedule(progress, 1000 * progress)]


def _checksum(*parts: Any) -> str:
    """Of arrays and plain values. Stored files hold its results, so it must never change."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = torch.as_tensor(np.ascontiguousarray(part), device="cpu")
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{list(part.shape)}".encode())
            digest.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()[:12]
