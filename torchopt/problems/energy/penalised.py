"""`Energy` as the engines see it, and the tensor engine's handling of its constraints."""

import math
import time
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing.engines.base import Plan
from torchopt.annealing.engines.tensor import Proposal, TensorModel
from torchopt.annealing.engines.tensor.calibration import few
from torchopt.annealing.engines.tensor.engine import REVIEW_STEPS, TensorEngine
from torchopt.annealing.engines.tensor.metropolis import Chains
from torchopt.annealing.engines.tensor.model import Starts, as_energies, working_on
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.resumable import State
from torchopt.problems.functions import CheckedEnergy, Violations
from torchopt.problems.penalties import adapted, ceiling, first_weights, penalty_scales
from torchopt.runtime.seeds import generator

WALL = 1e100  # the weight of every constraint in exact sampling
WALK = 16  # random moves, which show how much the energy and the constraints change
BATCH_SECONDS = 0.05  # states are evaluated so many at a time, which bounds the memory


class EnergyModel(TensorModel):
    """`energy` has the penalties, while in `energies` a state that breaks a constraint is +inf.

    The user's functions run where `examples` are, which need not be the device.
    """

    def __init__(
        self,
        objective: CheckedEnergy,
        violations: Violations,
        proposal: Proposal,
        starts: Starts,
        examples: Tensor,
        device: torch.device,
    ) -> None:
        energy = self._penalised if violations.functions else objective
        super().__init__(energy, proposal, starts, device=device, sweep=max(examples[0].numel(), 1))
        self.objective, self.violations, self.examples = objective, violations, examples
        self.foreign = objective.function, violations.functions, getattr(proposal, "propose", None)
        self._batch = len(examples)
        started = time.perf_counter()
        self.totals(examples)
        self.state_seconds = (time.perf_counter() - started) / len(examples)
        self._batch = max(int(BATCH_SECONDS / self.state_seconds), 2) * (1 + 63 * examples.is_cuda)
        self.scales = torch.zeros(0, 3, dtype=torch.float64, device=device)
        if violations.functions:
            self.scales, self.engine_type = self._scales().to(device), PenalisedEngine
        self.weights = first_weights(self.scales)

    def totals(self, states: Tensor) -> Tensor:
        """Float64 `[chains, 1 + constraints]`: the energy, and then the violations."""
        with working_on(self.examples.device):
            parts = [
                torch.cat([as_energies(self.objective(some))[:, None], self.violations(some)], 1)
                for some in states.to(self.examples.device).split(self._batch)
            ]
        return torch.cat(parts).to(states.device)

    def energies(self, states: Tensor) -> Tensor:
        return if_feasible(self.totals(states))

    def _penalised(self, states: Tensor) -> Tensor:
        return self.objective(states) + self.violations(states) @ self.weights

    def _scales(self) -> Tensor:
        """From a short random walk. A constraint that holds there still shows how it changes."""
        source, changes = generator(0, device=self.examples.device), []

        def outputs(states: Tensor) -> list[Tensor]:
            parts = self.objective(states)[:, None], *self.violations.values(states)
            return [part.double() for part in parts]

        with working_on(source.device):
            entries = sum(part.shape[1] for part in outputs(self.examples[:2]))
            before = outputs(states := self.examples[: few(len(self.examples), WALK * entries)])
            for _ in range(WALK):
                after = outputs(states := self.proposal(states, source))
                changes.append([(a - b).abs_().amax(1) for a, b in zip(after, before, strict=True)])
                before = after
        energy, *constraints = map(torch.cat, zip(*changes, strict=True))
        return penalty_scales(energy, constraints)


def if_feasible(totals: Tensor) -> Tensor:
    return totals[:, 0].where(totals[:, 1:].sum(1) == 0, math.inf)


class PenalisedEngine(TensorEngine):
    """All its chains share the weights."""

    model: EnergyModel

    def __init__(self, model: EnergyModel, *args: Any, exact: bool, **options: Any) -> None:
        super().__init__(model, *args, exact=exact, **options)
        self.exact = exact

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        model = self.model
        if self.exact:
            model.weights.fill_(WALL)
        self._least = torch.zeros_like(population.best_energies)  # violation, of each row's best
        if population.best_energies.max() == math.inf:
            self._least = model.totals(population.best_states)[:, 1:].sum(1)
        self._penalise(population, model.totals(population.states))
        accepted = super().advance(population, plan, seed, step, target)
        if self.exact:
            population.energies.copy_(model.energies(population.states))
        return accepted

    def end_round(
        self, population: Population, chains: Chains, steps: range, target: float
    ) -> None:
        model, review = self.model, steps.stop // REVIEW_STEPS
        totals = model.totals(population.states)
        violation = totals[:, 1:].sum(1)
        closer = (violation < self._least) & (totals[:, 0] < math.inf)
        overwrite_rows(
            closer, (population.best_states, population.states), (self._least, violation)
        )
        population.energies.copy_(if_feasible(totals))
        population.keep_best(steps.stop, target)
        if steps.start // REVIEW_STEPS < review and not self.exact:
            broken, temperature = (totals[:, 1:] > 0).double().mean(0), chains.temperatures.min()
            weights = adapted(
                model.weights,
                broken,
                review,
                temperature.clamp(max=WALL),
                model.scales.T,
                len(broken),
            )
            # In place: a CUDA graph holds its address.
            model.weights.copy_(weights.minimum(ceiling(model.scales.T)))
        self._penalise(population, totals)

    def state(self) -> State:
        return super().state() | {"weights": self.model.weights}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.model.weights.copy_(state["weights"])

    def _penalise(self, population: Population, totals: Tensor) -> None:
        population.energies.copy_(totals[:, 0] + totals[:, 1:] @ self.model.weights)
