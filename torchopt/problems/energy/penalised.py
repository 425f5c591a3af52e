"""An `Energy` as the engines see it, and the tensor engine's handling of its constraints."""

import math
import time
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing import penalties
from torchopt.annealing.penalties import MEAN_FACTOR, MOST_FACTOR, Penalties
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.resumable import State
from torchopt.annealing.search import Request
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.tensor import Proposal, TensorModel
from torchopt.annealing.steppers.tensor.calibration import trial_count
from torchopt.annealing.steppers.tensor.metropolis import Chains
from torchopt.annealing.steppers.tensor.model import Starts, as_energies, working_on
from torchopt.annealing.steppers.tensor.stepper import REVIEW_STEPS, TensorStepper
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.energy.moves.batched import BatchedMoves
from torchopt.problems.energy.moves.compiled import CompiledMoves
from torchopt.problems.energy.variables.layout import Part
from torchopt.problems.functions import CheckedEnergy, Violations
from torchopt.runtime.seeds import generator

WALL = 1e100  # the weight of every constraint in exact sampling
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


class PenalisedStepper(TensorStepper):
    """The tensor engine for an energy with constraints. All its chains share one set of weights."""

    model: EnergyModel
    state_version = 3

    def __init__(self, model: EnergyModel, request: Request) -> None:
        super().__init__(model, request)
        self.exact = request.exact
        self._known: tuple[Tensor, Tensor, Tensor] | None = None
        self._penalties, self._weights = model.compiled_penalties(1)
        self._owners = torch.repeat_interleave(torch.tensor(model.entries, device=self.device))
        self._levels = self._penalties.levels[0, : len(self._owners)].to(model.weights)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        model = self.model
        self._least = torch.zeros_like(population.best_energies)  # violation, of each row's best
        if population.best_energies.max() == math.inf:
            self._least = model.totals(population.best_states)[:, 1:].sum(1)
        with working_on(self.device):
            self._penalise(population, *self._evaluated(population.states))
        accepted = super().advance(population, plan, seed, step, target)
        if self.exact:
            population.energies.copy_(model.energies(population.states))
        return accepted

    def end_round(
        self, population: Population, chains: Chains, steps: range, target: float
    ) -> None:
        energies, excesses = self._evaluated(population.states)
        violation, review = excesses.sum(1), steps.stop // REVIEW_STEPS
        closer = (violation < self._least) & (energies < math.inf)
        overwrite_rows(
            closer, (population.best_states, population.states), (self._least, violation)
        )
        population.energies.copy_(energies.where(violation == 0, math.inf))
        population.keep_best(steps.stop, target)
        if steps.start // REVIEW_STEPS < review and not self.exact:
            self._adapt_levels(excesses > 0)
            if self._adapt_weights(population, excesses, review, float(chains.temperatures.min())):
                stuck = (violation > 0) & population.best_energies.isfinite()
                overwrite_rows(stuck, (population.states, population.best_states))
                energies, excesses = self._evaluated(population.states)
        self._penalise(population, energies, excesses)

    def state(self) -> State:
        return super().state() | self._adapted()

    def restore(self, state: State) -> None:
        super().restore(state)
        for name, tensor in self._adapted().items():
            tensor.copy_(state[name])

    def _adapted(self) -> dict[str, Any]:
        saved = {name: getattr(self._penalties, name) for name in Penalties.SAVED}
        return saved | {"weights": self._weights, "levels": self._levels}

    def _evaluated(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states' energies and excesses. A launch starts where the last one ended."""
        if self._known is None or not self._known[0].equal(states):
            energies = as_energies(self.model.objective(states))
            self._known = states.clone(), energies, self.model.excesses(states)
        return self._known[1:]

    def _adapt_weights(
        self, population: Population, excesses: Tensor, review: int, temperature: float
    ) -> bool:
        """Apply the kernel's rule, with the share of the chains that break each constraint."""
        parts = excesses.split(self.model.entries, 1)
        broken = torch.stack([(part > 0).any(1) for part in parts]).double().mean(1)
        self._penalties.broken[0, : len(broken)] = broken.cpu()
        has_feasible = bool(population.best_energies.isfinite().any())
        arrays, beta = map_tensors(Tensor.numpy, self._penalties), 1 / max(temperature, 1e-300)
        return penalties.adapt_weights(arrays, 0, self._weights.numpy(), review, beta, has_feasible)

    def _adapt_levels(self, is_broken: Tensor) -> None:
        levels = penalties.raised_level(self._levels, is_broken.double().mean(0))
        rescaled = [part * (MEAN_FACTOR / part.mean()) for part in levels.split(self.model.entries)]
        self._levels.copy_(torch.cat(rescaled).clamp(1, MOST_FACTOR))

    def _penalise(self, population: Population, energies: Tensor, excesses: Tensor) -> None:
        """Set the model's weights, in place since a CUDA graph holds them, and apply them."""
        weights, factors = (
            self.model.weights,
            self._levels if self._penalties.WEIGHS_ENTRIES else 1.0,
        )
        weights[:] = (
            WALL if self.exact else self._weights[1:].to(self.device)[self._owners] * factors
        )
        population.energies.copy_(as_energies(energies + excesses @ weights))
