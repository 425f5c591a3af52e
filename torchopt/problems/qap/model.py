"""Assignments on the fused engine."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.engines.fused.draws import keyed_integers
from torchopt.annealing.engines.fused.model import FusedModel
from torchopt.problems.qap.moves import Swaps

VECTOR = 8  # rows are padded to whole vectors


class SwapModel(FusedModel):
    def __init__(
        self, flows: NDArray[Any], distances: NDArray[Any], device: torch.device, exact: bool
    ) -> None:
        self.size = self.sites = self.variants = n = len(flows)
        self.width, self.device = -(-n // VECTOR) * VECTOR, device
        self.in_order = not exact
        self.sweep = max(1, n * (n - 1) // 2)
        self.ample_sweeps = 1000.0 * n
        self.proposal_seconds = 6e-9 + 2e-12 * n * n

        a, b = flows.astype(np.float64), distances.astype(np.float64)
        whole = (a == a.round()).all() and (b == b.round()).all()
        # No field passes this, nor any product or partial sum on the way to one.
        reach = 4 * (np.abs(a).sum(0) + np.abs(a).sum(1) + 1).max() * (np.abs(b).max() + 1)
        self.dtype = torch.int32 if whole and reach < 2**31 else torch.float64
        self.own_flows, self.own_distances = (self._put(m.diagonal().copy()) for m in (a, b))
        np.fill_diagonal(a, 0.0)
        np.fill_diagonal(b, 0.0)
        if (b == b.T).all():
            terms = [a + a.T], [b]
        elif (a == a.T).all():
            terms = [a], [b + b.T]
        else:
            terms = [a, a.T], [b, b.T]
        padding = (0, 0), (0, 0), (0, self.width - n)
        tables = *(np.pad(np.stack(term), padding) for term in terms), a + a.T, b + b.T
        self.moves = Swaps(*(self._put(table).to(self.dtype) for table in tables))
        spread = np.sqrt(2 * n) * (a + a.T).std() * (b + b.T).std() or 1.0
        self.hot, self.cold = 0.1 * spread, 0.01 * spread

    def _put(self, array: NDArray[np.float64]) -> Tensor:
        return torch.from_numpy(array).to(self.device).contiguous()

    def starts(self, chains: range, seed: int) -> Tensor:
        return self.encode(keyed_integers(seed, chains, self.size).to(self.device).argsort(1))

    def energies(self, states: Tensor) -> Tensor:
        places, n = self.decode(states), self.size
        fields = self._fields(places)[:, :, :n].gather(2, places[:, :, None])[:, :, 0]
        return (fields + self.own_flows * self.own_distances[places]).sum(1) / 2

    def encode(self, solutions: Tensor) -> Tensor:
        shape = len(solutions), self.size + 1, self.width
        states = torch.zeros(shape, dtype=self.dtype, device=self.device)
        states[:, :-1], states[:, -1, : self.size] = self._fields(solutions), solutions
        return states.flatten(1)

    def decode(self, states: Tensor) -> Tensor:
        return states[:, -self.width :][:, : self.size].long()

    def _fields(self, places: Tensor) -> Tensor:
        n, moves = self.size, self.moves
        fields = sum(
            flows[:, :n].T.double() @ distances.double()[places]
            for flows, distances in zip(moves.flows, moves.distances)
        )
        fields[:, :, :n] += self.own_flows[:, None] * self.own_distances
        return fields
