"""Exact sweeps of many chains side by side, each with its own temperature and its own draws.

The chains of a group visit the sites together and in order, so one vector instruction, or one
warp, serves many. Each visit keeps the Gibbs measure. A sweep is not reversible, but it forgets the
past several times faster than as many flips at random sites.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.annealing.engines.base import Engine, Plan
from torchopt.annealing.engines.probe import faster_engine
from torchopt.annealing.population import Population
from torchopt.annealing.problem import Model
from torchopt.kernels import cuda_compiler
from torchopt.kernels.draws import draw
from torchopt.kernels.lanes import Array, f32, i32, i64, lane, lanes, times, u32, u64
from torchopt.kernels.launch import launch, worker_count
from torchopt.kernels.rules import rule
from torchopt.problems.binary.model import random_bits
from torchopt.runtime.seeds import derive_seed

if TYPE_CHECKING:
    from torchopt.problems.binary.problem import BinaryProblem

WIDTH = 64  # chains in a group
TERMS = 4  # rows are padded to a multiple of this
FIELD, UNIFORM, ODDS, BETA, RISE, FLIPS, BITS = range(0, 7 * WIDTH, WIDTH)  # places in the scratch
# Some of every flip are refused. Otherwise a sweep could be periodic, or miss some states.
CERTAIN = 2**24 * 15 / 16
MOST_MEAN_DEGREE, FEWEST_SITES, MOST_SITES, FEWEST_CHAINS = 32, 32, 2**20, 8
WIDEST_RANGE = 2**12  # of the largest field over the coldest temperature, for float32


class Sweeps(NamedTuple):
    starts: Array  # of each site's row
    columns: Array  # as places in the scratch
    weights: Array
    linear: Array
    seed: int
    first_chain: int
    first_step: int
    last_step: int
    betas: Array
    rises: Array  # of each chain's energy
    flips: Array
    scratch: Array  # [workers, BITS + sites * WIDTH], with the chains last
    keys: Array  # [workers, 2 * WIDTH]

    SCRATCH = ("scratch", "keys")  # type: ignore[misc]


@rule
def sweep_group(job: Sweeps, states: Array, group: int, worker: int) -> None:
    """Task. No lane reads what another wrote."""
    work, keys, sites, first = job.scratch[worker], job.keys[worker], len(job.linear), group * WIDTH
    for site in range(sites):
        for k in range(lane(), WIDTH, lanes()):
            work[u64(BITS + site * WIDTH + k)] = f32(states[u64(k * sites + site)])
    for sweep in range(job.first_step // sites, (job.last_step - 1) // sites + 1):
        for k in range(lane(), WIDTH, lanes()):
            bits = draw(draw(job.seed, job.first_chain + first + k), sweep)
            keys[k], keys[WIDTH + k] = i32(bits), i32(bits >> u64(32))
            work[BETA + k], work[RISE + k], work[FLIPS + k] = job.betas[first + k], f32(0), f32(0)
        done = sweep * sites
        for site in range(max(job.first_step - done, 0), min(job.last_step - done, sites)):
            _draw_uniforms(work, keys, site)
            _sum_fields(job, work, site)
            _flip(work, BITS + site * WIDTH)
        for k in range(lane(), WIDTH, lanes()):
            job.rises[first + k] += work[RISE + k]
            job.flips[first + k] += i64(work[FLIPS + k])
    for site in range(sites):
        for k in range(lane(), WIDTH, lanes()):
            states[u64(k * sites + site)] = i32(work[u64(BITS + site * WIDTH + k)])


# A visit is several short loops in 32 bits. As one loop it is half as fast, waiting on itself.


@rule
def _draw_uniforms(work: Array, keys: Array, site: int) -> None:
    """From 0 to 2²⁴, by Wellons's lowbias32 hash of the site under the sweep's 64-bit key."""
    salt = u32(site * 0x9E3779B9)
    for k in range(lane(), WIDTH, lanes()):
        x = u32(u32(keys[u64(k)]) + salt)
        x = u32(u32(x ^ x >> u32(16)) * u32(0x7FEB352D))
        x = u32(u32(x ^ x >> u32(15) ^ u32(keys[u64(WIDTH + k)])) * u32(0x846CA68B))
        work[u64(UNIFORM + k)] = f32(i32(x >> u32(8))) + f32(0.5)


@rule
def _sum_fields(job: Sweeps, work: Array, site: int) -> None:
    """Products with a bit are exact, so it does not matter that CUDA fuses them."""
    linear, columns, weights = job.linear[u64(site)], job.columns, job.weights
    for k in range(lane(), WIDTH, lanes()):
        work[u64(FIELD + k)] = linear
    for j in range(job.starts[u64(site)], job.starts[u64(site + 1)], TERMS):
        a, b, c, d = columns[u64(j)], columns[u64(j + 1)], columns[u64(j + 2)], columns[u64(j + 3)]
        p, q, r, s = weights[u64(j)], weights[u64(j + 1)], weights[u64(j + 2)], weights[u64(j + 3)]
        for k in range(lane(), WIDTH, lanes()):
            two = p * work[u64(a + k)] + q * work[u64(b + k)]
            work[u64(FIELD + k)] += two + (r * work[u64(c + k)] + s * work[u64(d + k)])


@rule
def _flip(work: Array, here: int) -> None:
    """exp(x) is a series in x / 16, squared four times. Chances are right to 3e-7."""
    for k in range(lane(), WIDTH, lanes()):
        delta = (f32(1) - f32(2) * work[u64(here + k)]) * work[u64(FIELD + k)]
        work[u64(FIELD + k)] = delta
        y = times(delta, work[u64(BETA + k)])
        y = y if y > f32(0) else f32(0)
        y = y if y < f32(2) else f32(2)
        z = times(y, y)
        tail = (f32(1 / 2) + times(y, f32(1 / 6))) + times(z, f32(1 / 24) + times(y, f32(1 / 120)))
        work[u64(ODDS + k)] = (f32(1) + y) + times(z, tail)
    for k in range(lane(), WIDTH, lanes()):
        odds = work[u64(ODDS + k)] * work[u64(ODDS + k)]
        odds = (odds * odds) * (odds * odds)
        flip = f32(1) if work[u64(UNIFORM + k)] * odds * odds < f32(CERTAIN) else f32(0)
        work[u64(here + k)] = abs(work[u64(here + k)] - flip)
        work[u64(RISE + k)] += work[u64(FIELD + k)] * flip
        work[u64(FLIPS + k)] += flip


class ReplicaModel(Model):
    """A state is the bits, as int8."""

    def __init__(self, problem: "BinaryProblem", device: torch.device) -> None:
        self.form, self.low, self.device = problem.tables.form, problem.low, device
        self.sweep = problem.size

    def starts(self, chains: range, seed: int) -> Tensor:
        return random_bits(seed, chains, self.sweep, self.device).to(torch.int8)

    def energies(self, states: Tensor) -> Tensor:
        form, bits = self.form, states.cpu().numpy()
        terms = np.ascontiguousarray((form.couplings @ bits.T).T / 2 + form.linear) * bits
        return torch.from_numpy(terms.sum(1) + form.offset).to(states.device)

    def encode(self, solutions: Tensor) -> Tensor:
        return (solutions > 0).to(torch.int8)

    def decode(self, states: Tensor) -> Tensor:
        return (2 * states - 1 if self.low else states).long()


class ReplicaEngine(Engine):
    name = "fused"
    state_version = 0  # so that no other engine takes its states for its own

    def __init__(self, problem: "BinaryProblem", device: torch.device) -> None:
        self.model, self.device = ReplicaModel(problem, device), device
        self._span, form = problem.temperatures, problem.tables.form
        self.longest_round = 4 * problem.size  # turning the states takes about as long as one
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
            launch(sweep_group, Sweeps._make((*self._tables, *fields, scratch, keys)), groups)
            population.assign(states[:chains], population.energies + self._unit * rises[:chains])
            population.keep_best(last, target)
        return flips[:chains]

    @property
    def workers(self) -> int:
        return WIDTH * worker_count(self.device)

    def temperatures(self, population: Population, seed: int) -> tuple[float, float]:
        return self._span.hot, self._span.cold

    def default_chains(self, budget: Budget) -> int:
        """More chains share the cost of a round of swaps, so long as each has time to settle."""
        if self.device.type == "cuda":
            return worker_count(self.device)
        sweeps = (budget.seconds or 0.0) / costs.REPLICA_PROPOSAL / WIDTH / self.model.sweep
        return self.workers * min(max(int(sweeps / 16 / self.model.sweep), 1), 8)

    def bytes_per_chain(self, state: Tensor) -> int:
        return super().bytes_per_chain(state) + 8 * state.numel()

    def cautious_steps(self, chains: int) -> int:
        return self.model.sweep


def replica_engine(
    problem: "BinaryProblem",
    device: torch.device,
    *,
    may_use_cpu: bool,
    budget: Budget,
    chains: int | None,
) -> Engine | None:
    form = problem.tables.form
    suits = (
        FEWEST_SITES <= problem.size <= MOST_SITES
        and (chains is None or chains >= FEWEST_CHAINS)
        and not form.is_dense
        and form.couplings.nnz <= MOST_MEAN_DEGREE * problem.size
        and form.field_bounds().max() <= WIDEST_RANGE * problem.temperatures.cold
    )
    if suits and device.type == "cuda" and may_use_cpu:
        return faster_engine(partial(ReplicaEngine, problem), device, budget, chains)
    if not suits or (device.type == "cuda" and cuda_compiler.obstacle(device)):
        return None
    return ReplicaEngine(problem, device)
