"""Advance chains side by side, for exact tempering on sparse problems."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchopt.annealing.model import Model
from torchopt.annealing.population import Population
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Plan, Stepper
from torchopt.kernels.launch import launch, worker_count
from torchopt.problems.binary import costs
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.problems.binary.replicas.sweeps import (
    BITS,
    TERMS,
    WIDTH,
    ReplicaSweeps,
    sweep_replicas,
)
from torchopt.problems.binary.starts import random_bits
from torchopt.runtime.seeds import derive_seed

MOST_MEAN_DEGREE, FEWEST_SITES, MOST_SITES, FEWEST_CHAINS = 32, 32, 2**20, 8
WIDEST_RANGE = 2**12  # of the largest field over the coldest temperature, for float32
AMPLE_SWEEPS_A_SITE, MOST_GROUPS_A_THREAD = 16, 8


class ReplicaModel(Model):
    """Holds a state as its bits, in int8 and in the order of the variables."""

    def __init__(self, prepared: PreparedForm, device: torch.device) -> None:
        self.form, self.low, self.device = prepared.form, prepared.low, device
        self.sweep = prepared.size

    def starts(self, chains: range, seed: int) -> Tensor:
        return random_bits(seed, chains, self.sweep, self.device).contiguous()

    def energies(self, states: Tensor) -> Tensor:
        form, bits = self.form, states.cpu().numpy()
        terms = np.ascontiguousarray((form.couplings @ bits.T).T / 2 + form.linear) * bits
        return torch.from_numpy(terms.sum(1) + form.offset).to(states.device)

    def encode(self, solutions: Tensor) -> Tensor:
        return (solutions > 0).to(torch.int8)

    def decode(self, states: Tensor) -> Tensor:
        return (2 * states - 1 if self.low else states).long()


class ReplicaStepper(Stepper):
    """Sweeps groups of chains, each at its own temperature."""

    name = "fused"
    state_version = 0  # so that no other stepper takes its states for its own

    def __init__(self, prepared: PreparedForm, device: torch.device) -> None:
        self.model, self.device = ReplicaModel(prepared, device), device
        form = prepared.form
        self.longest_round = 4 * prepared.size  # turning the states takes about as long as one
        self._unit = 2.0 ** math.frexp(form.field_bounds().max())[1]
        rows = form.couplings.tocsr()
        counts = np.diff(rows.indptr)
        starts = np.append(0, (-(-counts // TERMS) * TERMS).cumsum())
        places = np.arange(rows.nnz) + np.repeat(starts[:-1] - rows.indptr[:-1], counts)
        columns, weights = np.full(starts[-1], BITS, np.int32), np.zeros(starts[-1], np.float32)
        columns[places], weights[places] = BITS + WIDTH * rows.indices, rows.data / self._unit
        tables = starts, columns, weights, (form.linear / self._unit).astype(np.float32)
        self._tables = tuple(torch.from_numpy(table).to(device) for table in tables)

    def advance(
        self, population: Population, plan: Plan, seed: int, step: int, target: float
    ) -> Tensor:
        chains, spare = len(population), -len(population) % WIDTH
        states = pad(population.states, (0, 0, 0, spare))
        groups = states.view(-1, WIDTH * self.model.sweep)
        betas = (self._unit / 16 / plan.temperatures).clamp(max=1e30).float().to(self.device)
        betas = pad(betas.expand(-1, chains), (0, spare))
        flips = states.new_zeros(len(states), dtype=torch.int64)
        workers = min(worker_count(self.device), len(groups))
        scratch = betas.new_empty(workers, BITS + groups.shape[1])
        keys = states.new_empty(workers, 2 * WIDTH, dtype=torch.int32)
        for level, first in enumerate(range(step, step + plan.steps, plan.round_steps)):
            last = min(first + plan.round_steps, step + plan.steps)
            rises = torch.zeros_like(flips, dtype=torch.float64)
            fields = derive_seed(seed), population.first, first, last, betas[level], rises, flips
            job = ReplicaSweeps._make((*self._tables, *fields, scratch, keys))
            launch(sweep_replicas, job, groups)
            population.assign(states[:chains], population.energies + self._unit * rises[:chains])
            population.keep_best(last, target)
        return flips[:chains]

    @property
    def workers(self) -> int:
        return WIDTH * worker_count(self.device)

    def bytes_per_chain(self, state: Tensor) -> int:
        return super().bytes_per_chain(state) + 8 * state.numel()

    def cautious_steps(self, chains: int) -> int:
        return self.model.sweep


def suits_replicas(prepared: PreparedForm, request: Request) -> bool:
    """Return whether exact tempering should sweep its chains together, in float32 vectors."""
    form, size = prepared.form, prepared.size
    return (
        FEWEST_SITES <= size <= MOST_SITES
        and (request.chains is None or request.chains >= FEWEST_CHAINS)
        and not form.is_dense
        and form.couplings.nnz <= MOST_MEAN_DEGREE * size
        and form.field_bounds().max() <= WIDEST_RANGE * prepared.temperatures.cold
    )


def replica_search(prepared: PreparedForm, request: Request) -> Search:
    """Describe a search that sweeps groups of exact chains together, for tempering."""
    stepper, size = ReplicaStepper(prepared, request.device), prepared.size
    ample_steps = AMPLE_SWEEPS_A_SITE * size * size
    if request.device.type == "cuda":
        chains = worker_count(request.device)
    else:  # more chains share the cost of a round of swaps, so long as each has time to settle
        steps = (request.budget.seconds or 0.0) / costs.REPLICA_FLIP / WIDTH
        chains = stepper.workers * min(max(int(steps / ample_steps), 1), MOST_GROUPS_A_THREAD)
    return Search(stepper, chains, size, ample_steps, prepared.temperatures[:2])
