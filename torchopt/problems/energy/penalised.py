"""The tensor engine for an energy with constraints."""

import math
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing import penalties
from torchopt.annealing.penalties import MEAN_FACTOR, MOST_FACTOR, Penalties
from torchopt.annealing.population import Population, overwrite_rows
from torchopt.annealing.resumable import State
from torchopt.annealing.search import Request
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.tensor.metropolis import Chains
from torchopt.annealing.steppers.tensor.model import as_energies, working_on
from torchopt.annealing.steppers.tensor.stepper import REVIEW_STEPS, TensorStepper
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.energy.model import EnergyModel

WALL = 1e100  # the weight of every constraint in exact sampling


class PenalisedStepper(TensorStepper):
    """Minimises the energy plus its penalties, with one set of weights for all the chains."""

    model: EnergyModel
    state_version = 3

    def __init__(self, model: EnergyModel, request: Request) -> None:
        super().__init__(model, request)
        self.exact, self._is_ending = request.exact, False
        self._known: tuple[Tensor, Tensor, Tensor] | None = None
        self._penalties, self._weights = model.compiled_penalties(1)
        self._owners = torch.repeat_interleave(torch.tensor(model.entries, device=self.device))
        self._levels = self._penalties.levels[0, : len(self._owners)].to(model.weights)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        model, self._is_ending = self.model, plan.is_ending
        self._least = torch.zeros_like(population.best_energies)  # violation, of each row's best
        if population.best_energies.max() == math.inf:
            self._least = model.totals(population.best_states)[:, 1:].sum(1)
        with working_on(self.device):
            states, known = population.states, self._known
            parts = known[1:] if known and known[0].equal(states) else self._evaluated(states)
            self._penalise(population, *parts)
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
                has_found = population.best_energies.isfinite()
                stuck = (violation > 0) & (has_found | ~has_found.any())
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
        """Return the states' energies and excesses, and keep them for the next launch."""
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
        if self._is_ending and not has_feasible:
            return penalties.raise_weights(arrays, self._weights.numpy())
        return penalties.adapt_weights(arrays, 0, self._weights.numpy(), review, beta, has_feasible)

    def _adapt_levels(self, is_broken: Tensor) -> None:
        """Raise the levels of the broken entries, and keep each constraint's mean level."""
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
