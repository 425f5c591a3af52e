"""Packed chains: a state is a bit for each vertex of the spin graph, in int64 words."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchopt.annealing import costs
from torchopt.annealing.engines.base import Plan
from torchopt.kernels.draws import keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.launch import lane_count, launch
from torchopt.problems.binary.base import BinaryModel
from torchopt.problems.binary.packed.sweeps import (
    DIGITS,
    GROUP,
    SKIP_MASKS,
    TOTALS,
    Sweeps,
    counter_starts,
    sweep_group,
)
from torchopt.problems.binary.packed.words import WORDS
from torchopt.problems.binary.spins import QUANTILES, SpinGraph
from torchopt.runtime.seeds import derive_seed

if TYPE_CHECKING:
    from torchopt.problems.binary.problem import BinaryProblem

MOST_MEAN_DEGREE = 64
# The bits of each byte, as the bytes of a word.
OCTETS = torch.from_numpy(np.unpackbits(np.arange(256, dtype="u1"), bitorder="little").view("i8"))


def common_weight(graph: SpinGraph) -> float | None:
    """A weight of which every edge has so small a multiple that it can be as many edges."""
    sizes = np.abs(graph.edges.data)
    for unit in sizes.min() / np.arange(1, 9) if len(sizes) else ():
        counts = np.rint(sizes / unit)
        if counts.sum() > MOST_MEAN_DEGREE * graph.edges.shape[0]:
            break
        if np.allclose(counts * unit, sizes, rtol=1e-14, atol=0):
            return float(unit) if abs(graph.edges).sum(1).max() <= unit * (2 << DIGITS) else None
    return None


class PackedModel(BinaryModel):
    chains_together = GROUP

    def __init__(self, problem: "BinaryProblem", device: torch.device, unit: float) -> None:
        super().__init__(problem, device)
        (edges, offset, *_), self.unit = problem.spins, unit
        counts = np.rint(np.abs(edges.data) / unit).astype(np.int64)
        starts = np.append(0, counts.cumsum())[edges.indptr]
        # With every edge satisfied; each is in two rows, unless it is a bias.
        self.least = offset + float(edges.data.clip(max=0) @ np.where(edges.indices, 0.5, 1))
        self.words = self.sweep // 64 + 1
        self.proposal_seconds = costs.packed_proposal(starts[-1] / self.sweep)
        skips = keyed_integers(0, range(4), SKIP_MASKS * WORDS * 2).int().view(torch.int64)
        job = Sweeps(  # type: ignore[call-arg]
            starts=torch.from_numpy(starts),
            columns=torch.from_numpy(WORDS * edges.indices.repeat(counts)).int(),
            signs=-torch.from_numpy((edges.data > 0).repeat(counts)).int(),
            run_ends=self.tables.moves.run_ends,
            quantiles=(4096 * QUANTILES).int(),
            counters=torch.from_numpy(np.array(counter_starts(2 << DIGITS), "i4")).flatten(),
            skips=skips[0] | skips[1] | skips[2] | skips[3],
            total_digits=int(starts[-1]).bit_length(),
            seed=0,
            first_group=0,
            origin=0,
            first_step=0,
            last_step=0,
            round_steps=1,
            temperatures=torch.from_numpy(np.zeros(1, np.int64)),
            flips=None,
        )
        self.job = map_tensors(lambda tensor: tensor.to(self.device), job)
        if device.type == "cuda":  # a new card is checked on the first launch, so it must sweep
            plan = Plan.at(self.hot, self.sweep)
            self.swept(self.starts(range(GROUP), 0), 0, self.job_for(plan, 0, 0))

    def starts(self, chains: range, seed: int) -> Tensor:
        halves = keyed_integers(seed, chains, 2 * self.words).int()
        used = self.from_bits(torch.ones(1, self.sweep, dtype=torch.int8, device=self.device))
        return halves.view(torch.int64).to(self.device) & used

    def energies(self, states: Tensor) -> Tensor:
        return self.swept(states, 0, self.job)[1]

    def bits(self, states: Tensor) -> Tensor:
        bits = OCTETS.to(states.device)[states.contiguous().view(torch.uint8).long()]
        return bits.view(torch.int8)[:, 1 : self.sweep + 1]

    def from_bits(self, bits: Tensor) -> Tensor:
        octets = pad(bits, (1, 64 * self.words - self.sweep - 1)).contiguous().view(torch.int64)
        # The product gathers the lowest bits of eight bytes in its highest.
        return (octets * 0x0102040810204080 >> 56).to(torch.uint8).view(torch.int64)

    def job_for(self, plan: Plan, seed: int, step: int) -> Sweeps:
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
        """The states of the chains from `first` after the job, their energies and their flips.

        A chain's group follows from its number alone, so ranks and devices make the same steps.
        """
        group, lead = divmod(first, GROUP)
        mine = slice(lead, lead + len(states))
        blocks = pad(states, (0, TOTALS, lead, -mine.stop % GROUP))
        rows = blocks.view(-1, WORDS, 64, blocks.shape[1]).transpose(1, 3).flatten(1)
        flips = rows.new_zeros(len(rows), lane_count(self.device))
        launch(sweep_group, job._replace(first_group=group, flips=flips), rows)
        blocks = rows.view(len(rows), -1, 64, WORDS).transpose(1, 3).reshape(blocks.shape)[mine]
        energies = self.least + self.unit * blocks[:, self.words :].sum(1).double()
        sweeps = max((job.last_step - job.first_step) / self.sweep, 1)
        accepted = (flips.sum(1) * sweeps).long().repeat_interleave(GROUP)[mine]
        return blocks[:, : self.words], energies, accepted
