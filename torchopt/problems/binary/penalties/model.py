"""Chains that exchange bits within the groups of a penalty QUBO."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from torchopt.kernels.jobs import map_tensors
from torchopt.problems.binary import costs
from torchopt.problems.binary.fields import energies_of, states_of
from torchopt.problems.binary.model import FlipModel
from torchopt.problems.binary.penalties.exchanges import NONE, VARIANT_BITS, Exchanges, crossing_key
from torchopt.problems.binary.prepared import PreparedForm
from torchopt.problems.binary.starts import random_bits
from torchopt.problems.descent import Minima, costs_after_descent, temperature_range
from torchopt.runtime.devices import CPU

MELTING = 0.1  # of a typical exchange's cost at a local minimum
FROZEN_SHARE = 0.001  # of the moves, accepted at the coldest
DESCENT_MOVES = 2**20


class ExchangeModel(FlipModel):
    """Adds exchanges to the single flips. `groups` is what `penalised_groups` found."""

    def __init__(
        self, prepared: PreparedForm, device: torch.device, groups: NDArray[np.int32]
    ) -> None:
        super().__init__(prepared, device, exact=False)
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
        find_minima = partial(self._local_minima, moves, all_clear, groups[:, 0] != NONE)
        self.hot, self.cold = temperature_range(find_minima, self.sweep, MELTING, FROZEN_SHARE)

    def _local_minima(
        self, moves: Exchanges, all_clear: Tensor, is_grouped: NDArray[np.bool_], count: int
    ) -> Minima:
        """Descend from random starts, and return the costs of the moves that avoid the penalty."""
        states = states_of(random_bits(0, range(count), self.sweep, CPU), moves, all_clear)
        sweeps = min(max(DESCENT_MOVES // self.sweep, 12), 64)
        changes = costs_after_descent(moves, states, self.sweep, sweeps, self.variants)
        is_exchange = (self.bits(states).numpy() == 0) | ~is_grouped
        exchanges = changes * (is_exchange & (changes > 1e-12 * self.hot))
        changes = exchanges if exchanges.any() else changes
        return Minima(energies_of(states, moves.flips.units, all_clear).numpy(), changes, changes)
