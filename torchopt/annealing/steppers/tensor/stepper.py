"""The tensor engine's stepper, which turns a plan into rounds of batched steps."""

import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchopt.annealing.population import Population
from torchopt.annealing.resumable import State
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import TIE_TO_ENERGY, TIE_TO_TEMPERATURE, Plan, Stepper
from torchopt.annealing.steppers.tensor.calibration import chain_count
from torchopt.annealing.steppers.tensor.metropolis import Chains
from torchopt.annealing.steppers.tensor.model import Memory, TensorModel, working_on
from torchopt.annealing.steppers.tensor.runner import StepRunner
from torchopt.annealing.streams import Stream
from torchopt.runtime.devices import CPU
from torchopt.runtime.ranks import Ranks
from torchopt.runtime.seeds import derive_seed

REVIEW_STEPS = 16  # between a proposal's reviews
SETTLE_STEPS = 256  # energies summed from differences are recomputed this often
ODD = 0x9E3779B97F4A7C15  # the CPU's generator reads 32 bits of a seed; odd strides never collide


class TensorStepper(Stepper):
    """Steps all chains in one batch. A run repeats on the same device and number of ranks."""

    name = "tensor"
    model: TensorModel
    longest_round = 16
    state_version = 2
    counts_uphill = True

    def __init__(self, model: TensorModel, request: Request) -> None:
        self.model, self.device = model, model.device
        self.adapting = not request.exact
        self.memory: Memory = {}
        self.invalid = 0
        self._runner = StepRunner(model, request.compile)
        self._chains: Chains | None = None
        # glibc returns freed memory to the system until it has seen a larger block freed. Faulting
        # a step's temporaries back in would take as long as the step.
        torch.empty(31 << 20, dtype=torch.uint8, device=CPU)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        stream, last = derive_seed(seed, Stream.TENSOR_STEPS, population.first), step + plan.steps
        generator, review = self._runner.generator, self.model.proposal.review
        with working_on(self.device):
            chains = self._chains_of(population)
            make_step = self._runner.prepare(chains, self.adapting)
            temperatures = plan.temperatures.to(self.device)
            for level, first in enumerate(range(step, last, plan.round_steps)):
                stop = min(first + plan.round_steps, last)
                chains.temperatures.copy_(temperatures[level])
                ties = TIE_TO_ENERGY * chains.energies.abs()
                torch.minimum(ties, TIE_TO_TEMPERATURE * chains.temperatures, out=chains.ties)
                generator.manual_seed((stream + first * ODD) % 2**63)
                for number in range(first + 1, stop + 1):
                    make_step()
                    if self.adapting and number % REVIEW_STEPS == 0:
                        review(self.memory, chains.states, chains.energies, generator)
                self.end_round(population, chains, range(first, stop), target)
        self.invalid += int(chains.invalid.sum())
        population.uphill.add_(chains.uphill)
        return chains.accepted.clone()

    def end_round(
        self, population: Population, chains: Chains, steps: range, target: float
    ) -> None:
        """Keep the best states after a round, and now and then recompute the energies."""
        if steps.start // SETTLE_STEPS < steps.stop // SETTLE_STEPS:
            population.energies.copy_(self.model.energies(population.states))
        population.keep_best(steps.stop, target)

    @property
    def workers(self) -> int:
        """One batch holds all the chains, however many there are."""
        return sys.maxsize

    def bytes_per_chain(self, state: Tensor) -> int:
        """Return the bytes that one chain needs, with room for the energy's temporaries."""
        return super().bytes_per_chain(state) + 8 * state.nbytes + 256

    def details(self, ranks: Ranks) -> dict[str, Any]:
        return {
            "invalid_states": sum(ranks.all_gather(self.invalid)),
            "cuda_graphs": self._runner.replays,
            "compiled": self._runner.is_compiled,
        }

    def state(self) -> State:
        return {"adapting": self.adapting, "memory": self.memory, "invalid": self.invalid}

    def restore(self, state: State) -> None:
        self.adapting, self.invalid = state["adapting"], state["invalid"]
        self.memory = {name: part.to(self.device) for name, part in state["memory"].items()}
        self._chains = None

    def _chains_of(self, population: Population) -> Chains:
        """Return the step's buffers with their counts reset. A CUDA graph needs them reused."""
        states, energies, earlier = population.states, population.energies, self._chains
        if earlier is not None and len(earlier.states) == len(states):
            for counts in earlier.accepted, earlier.uphill, earlier.invalid:
                counts.zero_()
            self._chains = earlier._replace(states=states, energies=energies)
        else:
            if earlier is not None or not self.memory:  # a checkpoint may have supplied it
                self.memory = self.model.proposal.new_memory(states)
            self._chains = Chains.of(states, energies, self.memory)
        return self._chains


def tensor_search(
    model: TensorModel,
    request: Request,
    stepper: type[TensorStepper] = TensorStepper,
    **fields: Any,
) -> Search:
    """Describe the usual search of a tensor model. `fields` replace any of those of `Search`."""
    with working_on(model.device):
        chains = request.chains or fields.pop("chains", None) or chain_count(model, request.budget)
        moves = model.proposal.count(model.starts(range(2), 0))
    search = Search(stepper(model, request), chains, moves, model.ample_steps, model.temperatures)
    return replace(search, **fields)
