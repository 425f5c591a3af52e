"""Decide whether a call may resume a checkpoint. The device, engine and ranks may differ."""

import hashlib
import re
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

import torchopt
from torchopt.annealing.budget import Budget
from torchopt.annealing.driver import Driver
from torchopt.annealing.history import Record
from torchopt.annealing.problem import Problem
from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Schedule
from torchopt.annealing.strategies import Strategy
from torchopt.runtime.digest import UNRECORDED, digest_parts
from torchopt.runtime.progress import notice

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # each has its own bytecode
CHECKED_SOLUTIONS = 32


class Identity:
    """Holds the options of a call to `anneal`, and digests of the user's functions."""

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
        """Return the identity to store. It omits variables that the run changes, like counters."""
        self._parts = dict(self._parts.items() & digest_parts(self._code).items())
        code = {"python": PYTHON, "release": torchopt.__version__, "parts": self._parts}
        return {"call": self._options, "code": code}

    def difference(self, saved: State, ignored: Collection[str]) -> str | None:
        """Say how the `saved` call differs from this one, apart from `ignored` variables."""
        call, options = dict(saved["call"]), dict(self._options)
        if call["problem"].split()[0] == options["problem"].split()[0]:
            if edited := self._edited_part(saved["code"], ignored):
                return (
                    f"belongs to another problem ({edited} has changed; if that does not affect "
                    f"the values, pass checkpoint_ignore=[{edited!r}])"
                )
            if self.has_code and saved["code"]["release"] is None:
                del call["problem"]  # that checksum covered sample values of the function
        # A seed or a number of chains that the call leaves open is the checkpoint's.
        used = {"seed": saved["seed"], "chains": call["chains"] or saved["run"]["chains"]}
        left_open = {name: used[name] for name in used if options[name] is None}
        return _first_difference(call | used, options | left_open)

    def _edited_part(self, code: State, ignored: Collection[str]) -> str | None:
        """Return the name of an edited function or variable. Print any that cannot be checked."""
        if code["python"] != PYTHON:
            if self.has_code or self._code["observables"]:
                maker = f"Python {code['python']}" if code["python"] else "an early release"
                _say_unchecked(f"your functions, since it was made with {maker}")
            return None
        if code["release"] != torchopt.__version__:  # our own objects change from one to the next
            ignored = [*ignored, *(name for name, part in self._code.items() if _is_ours(part))]
        parts = code["parts"]
        edited = [
            name
            for name in parts
            if self._parts.get(name) != parts[name]
            and not any(re.match(rf"{re.escape(root)}($|[.\[])", name) for root in ignored)
        ]
        if code["release"] is None:  # it left out numbers that looked like readings of a clock
            for name in [name for name in edited if parts[name] == UNRECORDED]:
                _say_unchecked(f"{name}, whose value it does not hold")
                edited.remove(name)
        if edited:
            return min(edited, key=len)
        self._parts = {name: self._parts[name] for name in parts if name in self._parts}
        return None


def _is_ours(part: Any) -> bool:
    return str(getattr(part, "__module__", "")).startswith("torchopt.")


def _say_unchecked(what: str) -> None:
    notice(f"the checkpoint cannot show edits to {what}; only its best solutions are checked")


def changed_value(driver: Driver, saved: State) -> str | None:
    """Evaluate the best saved solutions again, and describe the first whose value has changed.

    This finds edits that no digest sees, such as one to a file that the function reads.
    """
    energies = saved["population"]["best_energies"]
    solutions = saved["population"]["best_solutions"]
    rows = energies.argsort()[: int(energies.isfinite().sum())]
    if not len(rows):
        return None
    rows = rows[torch.arange(CHECKED_SOLUTIONS, device="cpu") % len(rows)]
    then, now = energies[rows], driver.energies(solutions[rows])
    noise = (now - driver.energies(solutions[rows])).abs().nan_to_num(0.0).max()
    # Float32 sums differ between devices, by a share of their terms rather than of their total.
    means = np.abs([Record(*record).mean for record in saved["history"]["records"]])
    rounding = 1e-4 * then.abs() + 1e-6 * np.nanmax(means, initial=0.0)
    is_same = (now - then).abs() <= 8 * noise + rounding
    if is_same.all():
        return None
    was, has = (driver.progress.sign * float(values[~is_same][0]) for values in (then, now))
    return f"belongs to another problem (a solution that was worth {was:.9g} is now {has:.9g})"


def _first_difference(saved: State, call: State) -> str | None:
    """Describe the first saved option that differs. Options added since then do not count."""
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
    """Hash arrays and plain values. Stored files hold the results, so this must never change."""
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
