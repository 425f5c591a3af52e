"""A driver runs a search method for `anneal`, and `Progress` records how far it has got.

`anneal` owns the options, the loop, the checkpoint file and the result. A driver does the work in
between. Most problems use the `Annealer`, and a problem may bring a driver of its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchopt.annealing.budget import Budget, Clock
from torchopt.annealing.history import History, Record
from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Schedule
from torchopt.runtime.ranks import Ranks


@dataclass(frozen=True)
class Options:
    """The checked arguments of `anneal` that every driver needs.

    Attributes:
        budget: The run's limits.
        clock: The seconds since the call.
        ranks: This process's place in the job, and its device.
        seed: The seed of the run, the same on every rank.
        chains: Their number over all ranks, if the user gave it or `evaluations`.
        initial: The user's starting solutions, `[count, ...]` on the CPU.
        may_use_cpu: Whether the device came from "auto", so that the CPU may be used instead.
        wants_chains: Whether the user chose a strategy, a schedule, the fused engine or `compile`,
            which only annealed chains have.
    """

    budget: Budget
    clock: Clock
    ranks: Ranks
    seed: int
    chains: int | None = None
    initial: Tensor | None = None
    may_use_cpu: bool = False
    wants_chains: bool = False


class Progress:
    """Records a run's step, time and best energy. All ranks agree on them, by rank 0's clock.

    Attributes:
        sign: Multiplies a value into an energy, and back.
        chains: The number of chains over all ranks.
        step: The proposals that each chain has made.
        elapsed: The seconds that had passed at the latest record.
        best_energy: The lowest energy of all ranks at the latest record.
        signal: The number of a signal that this rank has caught, or 0.
        interrupted: Whether any rank had caught one at the latest record.
    """

    def __init__(self, sign: float, budget: Budget, seed: int, ranks: Ranks, clock: Clock) -> None:
        self.sign, self.budget, self.seed, self.ranks, self.clock = sign, budget, seed, ranks, clock
        self.history = History()
        self.chains = self.step = self.signal = 0
        self.elapsed = ranks.broadcast(clock())
        self.best_energy = math.inf
        self.interrupted = False

    def note(
        self,
        best_energy: Tensor | float,
        energies: Tensor,
        temperature: float = math.nan,
        accepted: float = math.nan,
    ) -> None:
        """Agree with the other ranks on where the run stands, and add that to the history.

        Args:
            best_energy: The lowest that this rank has found.
            energies: The current energies of this rank's chains.
            temperature: The mean over the chains, if they made Metropolis steps.
            accepted: The moves that this rank's chains accepted in an average step.
        """
        finite = energies.isfinite()
        lowest = torch.as_tensor(best_energy, dtype=torch.float64, device=energies.device)
        figures = torch.stack([lowest, energies.where(finite, 0).sum(), finite.sum()]).tolist()
        gathered = self.ranks.all_gather((*figures, accepted, self.clock(), self.signal))
        bests, totals, counts, accepts, clocks, signals = zip(*gathered, strict=True)
        self.best_energy, self.elapsed, self.interrupted = min(bests), clocks[0], any(signals)
        mean = sum(totals) / sum(counts) if sum(counts) else math.nan
        values = self.sign * self.best_energy, self.sign * mean
        acceptance = sum(accepts) / max(self.chains, 1)
        self.history.add(Record(self.elapsed, self.step, *values, temperature, acceptance))

    def state(self) -> State:
        """Return what all drivers' checkpoints hold. Renaming a key changes the file format."""
        history = self.history
        return {
            "seed": self.seed,
            "run": {
                "chains": self.chains,
                "step": self.step,
                "elapsed": self.elapsed,
                "best_energy": self.best_energy,
            },
            "history": {"records": history.records, "stride": history.stride, "seen": history.seen},
        }

    def restore(self, tree: State) -> None:
        """Go back to the step, the time and the history of a checkpoint."""
        run, history = tree["run"], tree["history"]
        self.step, self.elapsed, self.best_energy = run["step"], run["elapsed"], run["best_energy"]
        self.clock.add(self.elapsed)
        records = [Record(*record) for record in history["records"]]
        self.history = History(records, history["stride"], history["seen"])


class Outcome(NamedTuple):
    """Holds what a finished run found. It is the same on every rank.

    Attributes:
        candidates: A few solutions on the CPU. The best by the problem's own value is the result.
        energies: The energy of each chain's best solution, on the CPU.
        solutions: Returns those solutions, `[chains, ...]` on the CPU. It may never be called.
        advice: What the user should know about how far the result can be trusted.

    The other fields are those of `Result`.
    """

    candidates: list[Tensor]
    energies: Tensor
    solutions: Callable[[], Tensor]
    steps: int
    evaluations: int
    chains: int
    device: torch.device
    engine: str
    strategy: str
    schedule: Schedule | None
    details: dict[str, Any]
    advice: str = ""


class Driver(ABC):
    """A search method that works in short stretches, between which it can be saved or stopped."""

    progress: Progress

    @abstractmethod
    def start(self) -> None:
        """Set up a new run, and note its first record."""

    @abstractmethod
    def advance(self) -> None:
        """Work for about a tenth of a second, and note a record."""

    @abstractmethod
    def stop_reason(self) -> str | None:
        """Return "steps", "seconds" or "converged" once the search is over."""

    def settle(self) -> None:  # noqa: B027
        """Make `progress.best_energy` exact, where it is a running sum that may have drifted."""

    def finish(self) -> None:  # noqa: B027
        """Make any last improvement, after a search that the user did not cut short."""

    @abstractmethod
    def outcome(self, reason: str) -> Outcome:
        """Return what the run found. `reason` is why it ended."""

    @abstractmethod
    def energies(self, solutions: Tensor) -> Tensor:
        """Compute the energies of solutions from a checkpoint, as float64 on the CPU."""

    @abstractmethod
    def capture(self) -> State:
        """Return the driver's part of a checkpoint, gathered from all ranks.

        Its "population" must hold "best_solutions" and "best_energies", and its "strategy" a
        "name", so that any driver can go on from it.
        """

    @abstractmethod
    def restore(self, tree: State) -> None:
        """Go on from a checkpoint, in place of `start`. `progress` has been restored already."""
