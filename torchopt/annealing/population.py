"""The chains of one rank, as batched tensors on one device."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Population:
    """Each chain's present state and the best that it has held, with their energies."""

    first: int  # the number of its first chain, counted over all ranks
    states: Tensor  # [chains, ...]
    energies: Tensor  # [chains], float64
    best_states: Tensor  # the best that each row has held at the end of a round
    best_energies: Tensor
    best_steps: Tensor  # when it did
    uphill: Tensor = field(init=False)  # a stepper adds the accepted moves that raised the energy

    def __post_init__(self) -> None:
        self.uphill = torch.zeros_like(self.best_steps)

    @classmethod
    def of(cls, states: Tensor, energies: Tensor, first: int = 0, step: int = 0) -> "Population":
        """Return chains that start from `states` at `step`, numbered from `first`."""
        steps = torch.full(energies.shape, step, dtype=torch.int64, device=energies.device)
        return cls(first, states, energies, states.clone(), energies.clone(), steps)

    def __len__(self) -> int:
        return len(self.states)

    @property
    def chains(self) -> range:
        """The numbers of these chains, counted over all ranks."""
        return range(self.first, self.first + len(self))

    def assign(self, states: Tensor, energies: Tensor, where: Tensor | None = None) -> None:
        """Overwrite the current states, in place: a captured CUDA graph holds their addresses."""
        if where is None:
            self.states.copy_(states)
            self.energies.copy_(energies)
        else:
            overwrite_rows(where, (self.states, states), (self.energies, energies))

    def keep_best(self, step: int, target: float) -> None:
        """Update each chain's best state, unless its best has already reached `target`."""
        better = (self.energies < self.best_energies) & (self.best_energies > target)
        overwrite_rows(better, (self.best_states, self.states), (self.best_energies, self.energies))
        self.best_steps.masked_fill_(better, step)

    def inherit_best(self, earlier: "Population") -> None:
        """Take over the best states of an `earlier` population, where they beat this one's."""
        rows = earlier.best_energies.argsort(stable=True)[: len(self)]
        count = len(rows)
        overwrite_rows(
            earlier.best_energies[rows] <= self.best_energies[:count],
            (self.best_states[:count], earlier.best_states[rows]),
            (self.best_energies[:count], earlier.best_energies[rows]),
            (self.best_steps[:count], earlier.best_steps[rows]),
        )


def overwrite_rows(rows: Tensor, *pairs: tuple[Tensor, Tensor]) -> None:
    """For each pair `(old, new)`, copy the rows that the mask `rows` marks from new to old."""
    for old, new in pairs:
        is_large = old.ndim > 1 and old.numel() > 2**14
        if old.is_cpu and is_large and not torch.compiler.is_compiling():
            index = rows.nonzero()[:, 0]  # few rows change, and only a GPU would have to wait
            old.index_copy_(0, index, new.expand_as(old).index_select(0, index))
        else:
            torch.where(rows.view(-1, *[1] * (old.ndim - 1)), new, old, out=old)
