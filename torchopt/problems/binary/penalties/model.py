"""Penalty QUBOs on the fused engine."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchopt.annealing import costs
from torchopt.annealing.budget import Budget
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.binary.model import FlipModel
from torchopt.problems.binary.penalties.exchanges import NONE, VARIANT_BITS, Exchanges, crossing_key
from torchopt.problems.descent import costs_after_descent, typical_large

if TYPE_CHECKING:
    from torchopt.problems.binary.problem import BinaryProblem

MELTING = 0.1  # of a typical exchange's cost at a local minimum
DESCENT_MOVES = 2**21


class ExchangeModel(FlipModel):
    def __init__(
        self, problem: BinaryProblem, device: torch.device, groups: NDArray[np.int32]
    ) -> None:
        super().__init__(problem, device, exact=False)
        # Each group's list follows the fields. `starts[NONE]` is `NONE`.
        sizes = np.bincount(groups[groups != NONE]) + 1
        starts = np.append(self.sweep + 1 + sizes.cumsum() - sizes, NONE)
        lists = starts[groups]
        shared = np.flatnonzero(groups[:, 1] != NONE)
        keys, kept = np.unique(crossing_key(*lists[shared].T), return_index=True)
        parts = lists.ravel().astype(np.int32), np.append(-1, keys), np.append(NONE, shared[kept])
        moves = Exchanges(self.tables.moves, *map(torch.from_numpy, parts))
        all_clear = pad(self.tables.all_clear, (0, int(sizes.sum())))
        if self.sweep >= 2**15:  # the lists hold sites
            all_clear = all_clear.to(torch.promote_types(all_clear.dtype, torch.int32))
        self.moves = map_tensors(lambda part: part.to(device), moves._replace(flips=self.flips))
        self.all_clear = all_clear.to(device)
        self.in_runs, self.variants = False, 2**VARIANT_BITS
        self.proposal_seconds = costs.EXCHANGE
        self.ample_sweeps = 3.0 * self.sweep
        self._fit_temperatures(moves, all_clear.clone(), groups[:, 0] != NONE)

    def _fit_temperatures(self, moves: Exchanges, state: Tensor, is_grouped: Any) -> None:
        """To the objective alone: clearing a bit of a group would cost the penalty."""
        sweeps = min(max(DESCENT_MOVES // self.sweep, 12), 64)
        changes = abs(costs_after_descent(moves, state, self.sweep, sweeps, self.variants))
        is_exchange = (state[: self.sweep].numpy() & 1 == 0) | ~is_grouped
        changes = changes[is_exchange & (changes > 1e-12 * self.hot)]
        if len(changes):
            self.hot = MELTING * typical_large(changes)
            self.cold = min(float(np.quantile(changes, 0.02)) / 6, self.hot / 2)

    def engine(self, device: torch.device, budget: Budget, chains: int | None) -> None:
        """Packed chains would make single flips."""
