"""The model of packed chains keeps a bit for each vertex of the spin graph, in int64 words."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchopt.annealing.steppers.base import Plan
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.launch import lane_count, launch
from torchopt.problems.binary import costs
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.packed.sweeps import (
    BLOCK_WARPS,
    DIGITS,
    GROUP,
    SKIP_MASKS,
    Sweeps,
    counter_starts,
    sweep_group,
)
from torchopt.problems.binary.packed.words import WORDS
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.problems.binary.spins import QUANTILES, SpinGraph
from torchopt.problems.binary.starts import random_words, unpacked
from torchopt.runtime.seeds import derive_seed

MOST_MEAN_DEGREE = 64


def common_weight(graph: SpinGraph) -> float | None:
    """Return a unit of which every weight is a small multiple, if there is one.

    An edge of k units becomes k parallel edges, and the degrees must then still be small.
    """
    sizes = np.abs(graph.edges.data)
    for unit in sizes.min() / np.arange(1, 9) if len(sizes) else ():
        counts = np.rint(sizes / unit)
        if counts.sum() > MOST_MEAN_DEGREE * graph.edges.shape[0]:
            break
        if np.allclose(counts * unit, sizes, rtol=1e-14, atol=0):
            return float(unit) if abs(graph.edges).sum(1).max() <= unit * (2 << DIGITS) else None
    return None


class PackedModel(BinaryModel):
    """Sweeps groups of chains on a graph whose weights are all multiples of `unit`."""

    chains_together = GROUP

    def __init__(self, prepared: PreparedForm, device: torch.device, unit: float) -> None:
        super().__init__(prepared, device)
        (edges, offset, *_), self.unit = prepared.spins, unit
        counts = np.rint(np.abs(edges.data) / unit).astype(np.int64)
        starts = np.append(0, counts.cumsum())[edges.indptr]
        # With every edge satisfied; each is in two rows, unless it is a bias.
        self.least = offset + float(edges.data.clip(max=0) @ np.where(edges.indices, 0.5, 1))
        self.words = self.sweep // 64 + 1
        self.proposal_seconds = costs.packed_flip(starts[-1] / self.sweep)
        skips = keyed_integers(0, range(4), SKIP_MASKS * WORDS * 2).int().view(torch.int64)
        is_cuda = device.type == "cuda"
        self.workers //= BLOCK_WARPS if is_cuda else 1
        self.parts = BLOCK_WARPS * lane_count(device) // WORDS if is_cuda else 1
        longest_part = np.bincount(np.arange(self.sweep + 1) % self.parts, np.diff(starts)).max()
        job = Sweeps(  # type: ignore[call-arg]
            starts=torch.from_numpy(starts),
            columns=torch.from_numpy(WORDS * edges.indices.repeat(counts)).int(),
            signs=-torch.from_numpy((edges.data > 0).repeat(counts)).int(),
            run_ends=self.tables.moves.run_ends,
            quantiles=(4096 * QUANTILES).int(),
            counters=torch.from_numpy(counter_starts(int(np.diff(starts).max()))),
            skips=skips[0] | skips[1] | skips[2] | skips[3],
            total_digits=int(longest_part).bit_length(),
            seed=0,
            first_group=0,
            origin=0,
            first_step=0,
            last_step=0,
            round_steps=1,
            temperatures=torch.from_numpy(np.zeros(1, np.int64)),
            flips=None,
            unsatisfied=None,
            totals=None,
        )
        self.job = map_tensors(lambda tensor: tensor.to(self.device), job)
        if device.type == "cuda":  # a new card is checked on the first launch, so it must sweep
            plan = Plan.at(self.hot, self.sweep)
            self.swept(self.starts(range(GROUP), 0), 0, self.job_for(plan, 0, 0))

    def starts(self, chains: range, seed: int) -> Tensor:
        halves = random_words(seed, chains, 2 * self.words, self.device)
        used = self.from_bits(torch.ones(1, self.sweep, dtype=torch.int8, device=self.device))
        return halves.view(torch.int64) & used

    def energies(self, states: Tensor) -> Tensor:
        return self.swept(states, 0, self.job)[1]

    def bits(self, states: Tensor) -> Tensor:
        return unpacked(states)[:, 1 : self.sweep + 1]

    def from_bits(self, bits: Tensor) -> Tensor:
        octets = pad(bits, (1, 64 * self.words - self.sweep - 1)).contiguous().view(torch.int64)
        # The product gathers the lowest bits of eight bytes in its highest.
        return (octets * 0x0102040810204080 >> 56).to(torch.uint8).view(torch.int64)

    def job_for(self, plan: Plan, seed: int, step: int) -> Sweeps:
        """Return the job that makes a plan's steps, numbered from `step`."""
        temperatures = (plan.temperatures[:, 0] / self.unit).clamp(max=2**20) * 4096
        return self.job._replace(
            seed=derive_seed(seed),
            origin=step,
            first_step=step,
            last_step=step + plan.steps,
            round_steps=plan.round_steps,
            temperatures=temperatures.long().to(self.device),
        )

    def swept(self, states: Tensor, first: int, job: Sweeps) -> tuple[Tensor, Tensor, Tensor]:
        """Run a job on the chains numbered from `first`. Return their states, energies and flips.

        A chain's group follows from its number alone, so ranks and devices make the same steps.
        """
        group, lead = divmod(first, GROUP)
        mine = slice(lead, lead + len(states))
        blocks = pad(states, (0, 0, lead, -mine.stop % GROUP))
        rows = blocks.view(-1, WORDS, 64, blocks.shape[1]).transpose(1, 3).flatten(1).contiguous()
        workers = min(self.workers, len(rows))
        job = job._replace(
            first_group=group,
            flips=rows.new_zeros(len(rows)),
            unsatisfied=rows.new_zeros(len(rows), GROUP),
            totals=rows.new_empty(workers, self.parts * job.total_digits * WORDS),
        )
        launch(sweep_group, job, rows, workers=workers)
        blocks = rows.view(len(rows), -1, 64, WORDS).transpose(1, 3).reshape(blocks.shape)[mine]
        energies = self.least + self.unit * job.unsatisfied.flatten()[mine].double()
        accepted = job.flips.repeat_interleave(GROUP)[mine]
        return blocks, energies, accepted
