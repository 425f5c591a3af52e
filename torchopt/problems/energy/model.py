"""An `Energy` as the engines see it: its functions, starts and moves on one device."""

import math
import time

import torch
from torch import Tensor

from torchopt.annealing import penalties
from torchopt.annealing.penalties import Penalties
from torchopt.annealing.steppers.tensor import Proposal, TensorModel
from torchopt.annealing.steppers.tensor.calibration import trial_count
from torchopt.annealing.steppers.tensor.model import Starts, as_energies, working_on
from torchopt.problems.energy.moves.batched import BatchedMoves
from torchopt.problems.energy.moves.compiled import CompiledMoves
from torchopt.problems.energy.variables.layout import Part
from torchopt.problems.functions import CheckedEnergy, Violations
from torchopt.runtime.seeds import generator

WALK = 16  # random moves, which show how much the energy and the constraints change
SHORTEST_WALK = 4  # for functions so slow that the whole walk would take too long
TRIAL_SHARE = 0.02  # of a budget in seconds, for trying the functions and for that walk
BATCH_SECONDS = 0.05  # states are evaluated so many at a time, which bounds the memory


class EnergyModel(TensorModel):
    """The user's functions, starts and moves for chains on one device.

    `energy` includes the penalties, while `energies` gives +inf for a state that breaks a
    constraint. The functions run where `examples` are, which need not be the chains' device.

    Attributes:
        parts: Where the named variables lie in a state, if there are any.
        orders: For the energy and then each constraint, the order in which it takes those parts.
        scales: How much random moves change the functions; see `annealing.penalties`.
    """

    parts: tuple[Part, ...] = ()
    orders: tuple[tuple[int, ...], ...] = ()

    def __init__(
        self,
        objective: CheckedEnergy,
        violations: Violations,
        proposal: Proposal,
        starts: Starts,
        examples: Tensor,
        device: torch.device,
        seconds: float | None = None,
    ) -> None:
        energy = self._penalised if violations.functions else objective
        super().__init__(energy, proposal, starts, device=device, sweep=max(examples[0].numel(), 1))
        self.objective, self.violations, self.examples = objective, violations, examples
        self.foreign = objective.function, violations.functions, getattr(proposal, "propose", None)
        self._allowance = TRIAL_SHARE * (seconds or math.inf)
        if not objective.batched:  # each call may be slow
            self._batch, started = 1, time.perf_counter()
            self.totals(examples[:1])
            affordable = self._allowance / (time.perf_counter() - started)
            self.examples = examples = examples[: max(int(min(affordable, len(examples))), 2)]
        self._batch, started = len(examples), time.perf_counter()
        is_forbidden = self.totals(examples).isinf().any(1)
        self.state_seconds = (time.perf_counter() - started) / len(examples)
        self._batch = max(int(BATCH_SECONDS / self.state_seconds), 2) * (1 + 63 * examples.is_cuda)
        self.are_starts_forbidden, self._allowed = bool(is_forbidden.all()), examples[:0]
        with working_on(examples.device):
            self.entries = [values.shape[1] for values in violations.values(examples[:1])]
        self._measure_scales()

    def start_from_any_allowed(self, candidates: Tensor) -> None:
        """Start chains at those of these states that are not forbidden, in place of random ones."""
        candidates = candidates.to(self.examples)
        if len(allowed := candidates[self.totals(candidates).isfinite().all(1)]):
            self._allowed = allowed
            self.examples = allowed[torch.arange(len(self.examples), device="cpu") % len(allowed)]
            self._measure_scales()

    def starts(self, chains: range, seed: int) -> Tensor:
        if len(self._allowed):
            return self._placed(self._allowed[[chain % len(self._allowed) for chain in chains]])
        return super().starts(chains, seed)

    def totals(self, states: Tensor) -> Tensor:
        """Return the energy and then the violations, as float64 `[chains, 1 + constraints]`."""
        with working_on(self.examples.device):
            parts = [
                torch.cat([as_energies(self.objective(some))[:, None], self.violations(some)], 1)
                for some in states.to(self.examples.device).split(self._batch)
            ]
        return torch.cat(parts).to(states.device)

    def energies(self, states: Tensor) -> Tensor:
        return if_feasible(self.totals(states))

    def compiled_moves(self, exact: bool) -> CompiledMoves:
        """Return the built-in moves, as the compiled loop takes them."""
        assert isinstance(self.proposal, BatchedMoves)
        assert isinstance(self.proposal.table, CompiledMoves)
        return self.proposal.table

    def compiled_penalties(self, chains: int) -> tuple[Penalties, Tensor]:
        """Return the penalties of so many chains, and their first weights."""
        return penalties.new_penalties(self.scales, self.entries, chains)

    def excesses(self, states: Tensor) -> Tensor:
        """Return by how much each entry of the constraints is broken, as `[chains, entries]`."""
        excesses = [excess.double() for excess in self.violations.excesses(states)]
        return torch.cat(excesses, 1).nan_to_num(math.inf, math.inf)

    def _penalised(self, states: Tensor) -> Tensor:
        return self.objective(states) + self.excesses(states) @ self.weights

    def _measure_scales(self) -> None:
        """Measure `scales`, and set the first `weights` of the constraints' entries."""
        self.scales = torch.zeros(0, 3, dtype=torch.float64, device=self.device)
        if self.entries:
            self.violations.multipliers.clear()
            energy, *constraints = self._random_changes()
            for name, changes in zip(self.violations.functions, constraints, strict=True):
                multipliers = penalties.unit_multipliers(changes)
                if self.objective.batched and (multipliers != 1).any():
                    self.violations.multipliers[name] = multipliers
                    changes.mul_(multipliers)
            self.scales = penalties.penalty_scales(energy, constraints).to(self.device)
        first = self.scales[:, penalties.ENERGY_STEP] / self.scales[:, penalties.LARGE_STEP]
        counts = torch.tensor(self.entries, dtype=torch.int64, device=self.device)
        self.weights = first.repeat_interleave(counts)

    def _random_changes(self) -> list[Tensor]:
        """Return how much each function's entries change along a short walk, as `[moves, entries]`.

        A constraint's signed values are used, so one that holds there still shows how it changes.
        """
        source, changes = generator(0, device=self.examples.device), list[list[Tensor]]()
        deadline = time.perf_counter() + self._allowance

        def outputs(states: Tensor) -> list[Tensor]:
            parts = self.objective(states)[:, None], *self.violations.values(states)
            return [part.double() for part in parts]

        with working_on(source.device):
            states = self.examples[: trial_count(len(self.examples), WALK * sum(self.entries))]
            before = outputs(states)
            while len(changes) < (WALK if time.perf_counter() < deadline else SHORTEST_WALK):
                after = outputs(states := self.proposal(states, source))
                changes.append([(a - b).abs_() for a, b in zip(after, before, strict=True)])
                before = after
        return [torch.cat(each).nan_to_num(0.0, 0.0) for each in zip(*changes, strict=True)]


def if_feasible(totals: Tensor) -> Tensor:
    """Return the energies in `totals`, with +inf where a constraint is broken."""
    return totals[:, 0].where(totals[:, 1:].sum(1) == 0, math.inf)
