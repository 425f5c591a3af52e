"""Averages by temperature, with error bars that allow for autocorrelation.

Each chain's run is cut into a few long *blocks*, whose means are nearly independent however
correlated the draws within them are. Errors come from the jackknife over blocks.

A draw also counts at the temperatures near its own, which cuts the variance of a specific heat
about fourfold. This is multiple-histogram reweighting in the form of Thiede, Van Koten, Weare and
Dinner (2016), which needs only running sums, and is right however rough its free energies are.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.resumable import State
from torchopt.annealing.schedules import Floats
from torchopt.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

Observables = Mapping[str, Callable[[Tensor], Any]]
FEWEST_BLOCKS = 32  # of a temperature, so that its error bars are right to about an eighth
MOST_REWEIGHTED = 2**17  # shares in a draw; past that, each temperature has only its own
WIDEST_GAP = 8  # Δβ ΔE. Neighbours further apart hardly overlap, and share nothing
OWN_COLUMNS = ("temperature", "value", "specific_heat", "r_hat")


class Blocks:
    """Running sums of draws `[chains, temperatures, quantities]`, in bounded memory.

    The first quantity is the value, and `betas` have the sign that makes it an energy.
    """

    def __init__(self, chains: int, temperatures: int, quantities: int) -> None:
        stretches = 2 * max(2, math.ceil(FEWEST_BLOCKS / chains))
        shares = temperatures if chains * temperatures**2 * quantities <= MOST_REWEIGHTED else 1
        # Powers 0, 1 and 2 of a draw less its temperature's `origin`, lest rounding hide a
        # variance, times the share of it that each temperature takes.
        self.sums = np.zeros((3, stretches, chains, temperatures, shares, quantities))
        self.origin = np.zeros((temperatures, quantities))
        self.draws, self.length = 0, 1  # so far, and in a block

    def add(self, draws: Floats, betas: Floats) -> None:
        """Add one draw from each chain at each temperature, unless its value is not finite."""
        counted = np.isfinite(draws[..., :1])
        if self.draws == self.length * self.sums.shape[1]:
            merged = self.sums[:, ::2] + self.sums[:, 1::2]
            self.sums, self.length = np.concatenate([merged, 0 * merged], 1), 2 * self.length
        if not self.draws:
            self.origin = np.where(counted, draws, 0).sum(0) / counted.sum(0).clip(min=1)
        offsets, shares = np.where(counted, draws - self.origin, 0), counted
        if self.sums.shape[4] > 1:
            shares = counted * _shares(offsets[..., :1], self.origin[:, 0], betas)
        terms = shares[..., None]
        for sums in self.sums[:, self.draws // self.length]:
            sums += terms
            terms = terms * offsets[..., None, :]
        self.draws += 1

    def state(self) -> State:
        arrays = {"sums": torch.from_numpy(self.sums), "origin": torch.from_numpy(self.origin)}
        return arrays | {"draws": self.draws, "length": self.length}

    def restore(self, state: State) -> None:
        self.sums, self.origin = state["sums"].numpy(), state["origin"].numpy()
        self.draws, self.length = state["draws"], state["length"]


@dataclass(frozen=True, repr=False, eq=False)
class Averages:
    """Means under the Gibbs measure at several temperatures, with their standard errors.

    Every array follows the order of `temperatures`. If all chains began in one place, a quantity
    that then never changed may only be stuck, so its error and its R-hat are infinite.

    Attributes:
        temperatures: Those that were sampled, in the order in which they were given.
        names: "value", and then the names of the observables.
        size: The number of entries of a solution, among which the specific heat is shared.
        quantity: What the problem calls its value.
    """

    temperatures: Floats
    names: list[str]
    size: int
    quantity: str
    _blocks: Blocks
    _rungs: NDArray[np.intp]  # of each temperature, in the blocks
    _began_apart: bool

    @cached_property
    def table(self) -> "pandas.DataFrame":
        """A row for each temperature: each mean, the specific heat, their errors, and R-hat."""
        import pandas

        (means, errors), (heat, heat_error) = self.means(), self.heat_capacities()
        columns = {"specific_heat": heat / self.size, "specific_heat_error": heat_error / self.size}
        for k, name in enumerate(self.names):
            pair = {name: means[:, k], f"{name}_error": errors[:, k]}
            columns = columns | pair if k else pair | columns
        index = pandas.Index(self.temperatures, name="temperature")
        return pandas.DataFrame(columns | {"r_hat": self.r_hat()}, index)

    def derived(self, function: Callable[[dict[str, Floats]], Any]) -> tuple[Floats, Floats]:
        """Compute a function of the means, such as a Binder cumulant, with its standard error.

        Args:
            function: Takes a dict of arrays, with the means by name and "temperature", and
                combines them entry by entry.

        Returns:
            The function's value at each temperature, and its error.
        """

        def of_means(means: Floats, _: Floats) -> Any:
            named = dict(zip(self.names, np.moveaxis(means, -1, 0), strict=True))
            return function(named | {"temperature": self.temperatures})[..., None]

        value, error = self._jackknife(of_means)
        return value[:, 0], np.where(self._may_be_stuck().any(1), np.inf, error[:, 0])

    def plot(self) -> "Figure":
        """Draw each mean and the specific heat against the temperature, with error bars."""
        from torchopt.plots.averages import plot_averages

        return plot_averages(self)

    def means(self) -> tuple[Floats, Floats]:
        """Return the means and their errors, each as `[temperatures, names]`."""
        means, errors = self._jackknife(lambda means, _: means)
        return means, np.where(self._may_be_stuck(), np.inf, errors)

    def heat_capacities(self) -> tuple[Floats, Floats]:
        """Return the energy's variance over T² at each temperature, and its error."""
        variance, error = self._jackknife(lambda _, variances: variances)
        error = np.where(self._may_be_stuck(), np.inf, error)
        return variance[:, 0] / self.temperatures**2, error[:, 0] / self.temperatures**2

    def r_hat(self) -> Floats:
        """Return the largest R-hat of any quantity, at each temperature."""
        return np.where(self._may_be_stuck(), np.inf, self._agreement()[0]).max(-1)

    def _may_be_stuck(self) -> NDArray[np.bool_]:
        return self._agreement()[1] & (not self._began_apart)

    def _agreement(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Return R-hat, and whether the draws were all equal, each as `[temperatures, names]`."""
        counts, sums, squares = self._by_block().sum(3)
        with np.errstate(divide="ignore", invalid="ignore"):
            within = (squares - sums**2 / counts.clip(min=1)).sum(0).clip(min=0)
            total = squares.sum(0) - sums.sum(0) ** 2 / counts.sum(0)
            ratio = total / within * (counts - 1).clip(min=0).sum(0) / (counts.sum(0) - 1)
        constant = total <= 1e-24 * counts.sum(0) * self._blocks.origin**2 + 1e-12 * squares.sum(0)
        return np.sqrt(np.where(constant, 1, ratio))[self._rungs], constant[self._rungs]

    def _by_block(self) -> Floats:
        """Return the sums with a row for each block. A last, short block joins the one before."""
        blocks = self._blocks
        whole = np.arange(max(blocks.draws // blocks.length, 1))
        return np.add.reduceat(blocks.sums, whole, 1).reshape(3, -1, *blocks.sums.shape[3:])

    def _jackknife(self, statistic: Callable[[Floats, Floats], Floats]) -> tuple[Floats, Floats]:
        """Return `statistic(means, variances)`, and its error from leaving out each block."""

        def of(sums: Floats) -> Floats:
            first, second = _moments(sums, self._blocks.origin)
            means, variances = self._blocks.origin + first, (second - first**2).clip(min=0)
            return statistic(means[..., self._rungs, :], variances[..., self._rungs, :])

        blocks = self._by_block()
        total = blocks.sum(1, keepdims=True)
        used = (blocks[0, ..., :1].sum(2) > 0).sum(0)[self._rungs]
        with np.errstate(divide="ignore", invalid="ignore"):  # NaN stands for too few draws
            whole = of(total)
            spread = ((of(total - blocks) - whole) ** 2).sum(0)
            return whole[0], np.sqrt(spread * (used - 1) / used)

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.5g}".format)


def _shares(offsets: Floats, usual: Floats, betas: Floats) -> Floats:
    """Return each draw's weight at every temperature, in proportion to its density there.

    `usual` holds a rough mean value at each temperature, and `offsets` the draws less that.
    """
    usual, steps = usual - usual[0], np.diff(betas)
    free_energies = np.append(0, (steps * (usual[1:] + usual[:-1]) / 2).cumsum())
    exponents = free_energies - betas * (offsets + usual[:, None])
    groups = np.append(0, (abs(steps * np.diff(usual)) > WIDEST_GAP).cumsum())
    exponents = np.where(groups[:, None] == groups, exponents, -np.inf)
    return torch.from_numpy(exponents).softmax(-1).numpy()


def _moments(sums: Floats, origin: Floats) -> Floats:
    """Return the first two moments about `origin` at each temperature, by reweighting.

    `sums` is `[3 powers, ..., temperature drawn at, temperature counted at, quantities]`.
    """
    counts = sums[0].sum(-2, keepdims=True)
    if sums.shape[-2] == 1:
        return (sums[1:] / counts)[..., 0, :]
    share, first, second = sums / counts.clip(min=1)
    # What corrects the free energies is the stationary law of the shares, which the 1e-9 keeps
    # defined where two temperatures do not overlap.
    flows = (1 + 1e-9) * np.eye(len(origin)) - share[..., 0].mT
    weights = np.linalg.solve(flows, np.ones((len(origin), 1)))[..., None]
    shift = origin[:, None] - origin
    shifted = share, first + shift * share, second + shift * (2 * first + shift * share)
    total = (weights * np.array(shifted)).sum(-3)
    return np.where(counts[..., 0, :] > 0.5, total[1:] / total[0], np.nan)


def checked_observables(given: Any) -> Observables:
    """Check that the observables are a dict of functions, and that no name is reserved."""
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise InputError('observables must be a dict of functions, such as {"magnetisation": f}')
    for name in given:
        if name in OWN_COLUMNS or str(name).endswith("_error"):
            raise InputError(f"the table has its own column {name!r}; rename that observable")
    return dict(given)


def observe(observables: Observables, solutions: Tensor) -> Tensor:
    """Call the observables on `solutions`, and return float64 `[chains, observables]`."""
    columns = []
    for name, function in observables.items():
        with torch.no_grad():
            given = function(solutions.clone())
        values = torch.as_tensor(given, dtype=torch.float64, device=solutions.device)
        if values.shape not in ((len(solutions),), (len(solutions), 1)):
            raise InputError(
                f"the observable {name!r} must give one number a chain: for solutions of shape "
                f"{list(solutions.shape)}, expected [{len(solutions)}], not {list(values.shape)}"
            )
        columns.append(values.flatten())
    return torch.stack(columns, 1)
