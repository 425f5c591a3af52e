"""A prepared form caches the tables and temperatures that all runs of a problem share."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchopt.problems.binary.form import QuadraticForm
from torchopt.problems.binary.presolve import Substitution
from torchopt.problems.binary.spins import SpinGraph, spin_graph
from torchopt.problems.binary.tables import FlipTables
from torchopt.problems.binary.temperatures import TemperatureRange, flip_temperatures


class PreparedForm:
    """Holds a form's tables, and converts between their bits and the problem's solutions.

    *Bits* are small integers, `[chains, sites]`, in the order of the tables. A solution holds `low`
    or 1 for each of the problem's variables, which are more than the sites after a `substitution`.
    """

    def __init__(
        self, form: QuadraticForm, low: int, substitution: Substitution | None = None
    ) -> None:
        self.form, self.low, self.size = form, low, len(form.linear)
        self.tables = FlipTables(form)
        self._variables, self._sites, self._inverted = self.tables.order, self.tables.places, None
        if substitution is not None:
            sources, inverted, kept = map(torch.from_numpy, substitution)
            self._variables = kept[self._variables]
            self._sites = pad(self._sites, (0, 1), value=self.size)[sources]
            self._inverted = inverted

    @cached_property
    def temperatures(self) -> TemperatureRange:
        return flip_temperatures(self.tables)

    @cached_property
    def spins(self) -> SpinGraph:
        return spin_graph(self.tables)

    def bits_of(self, solutions: Tensor) -> Tensor:
        return (solutions > 0)[:, self._variables.to(solutions.device)].to(torch.int8)

    def solutions_of(self, bits: Tensor) -> Tensor:
        sites = self._sites.to(bits.device)
        if self._inverted is None:
            values = bits[:, sites].long()
        else:
            values = pad(bits, (0, 1))[:, sites].long() ^ self._inverted.to(bits.device)
        return values.mul_(2).sub_(1) if self.low else values
