"""Linear constraints on the parameters, and the projection that enforces them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from torchopt.bayes.space.parameters import as_finite, as_number
from torchopt.runtime.errors import InputError


@dataclass(frozen=True)
class Linear:
    """`low` ≤ the sum of each parameter times its coefficient ≤ `high`."""

    coefficients: Mapping[str, float]
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not hasattr(self.coefficients, "keys") or not len(self.coefficients):
            raise InputError(f"expected coefficients by name, not {self.coefficients!r}")
        numbers = {
            n: as_finite(c, f"the coefficient of {n!r}") for n, c in self.coefficients.items()
        }
        object.__setattr__(self, "coefficients", numbers)
        for end in ("low", "high"):
            object.__setattr__(self, end, as_number(getattr(self, end), end))
        if not self.low <= self.high or (math.isinf(self.low) and math.isinf(self.high)):
            raise InputError(f"a constraint needs low, high or both, in order, not {self}")

    def __str__(self) -> str:
        terms = " + ".join(n if c == 1 else f"{c:.12g} {n}" for n, c in self.coefficients.items())
        if self.low == self.high:
            return f"{terms} = {self.low:.12g}"
        below = f"{self.low:.12g} <= " if self.low != -math.inf else ""
        return below + terms + (f" <= {self.high:.12g}" if self.high != math.inf else "")


class Mixture(Linear):
    """Shares that sum to `total`."""

    def __init__(self, names: Iterable[str], total: float = 1.0) -> None:
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise InputError(f"a mixture needs a list of names, not {names!r}")
        super().__init__(dict.fromkeys(names, 1.0), total, total)


@dataclass(frozen=True)
class Polytope:
    """The points of the unit cube with `low` ≤ `matrix` @ point ≤ `high`; rows have length one."""

    matrix: Tensor
    low: Tensor
    high: Tensor

    def contains(self, points: Tensor) -> Tensor:
        return (self._excess(points).abs() <= 1e-10).all(-1)

    def project(self, points: Tensor, held: Tensor) -> Tensor:
        """Nearby points of the polytope with the same `held` [d] coordinates, if they are found.

        Each round steps onto all the constraints broken so far, then holds what hit a wall.
        """
        active = (self.low == self.high).expand(*points.shape[:-1], -1)
        ridge = torch.diag(torch.full_like(self.low, 1e-14))
        for _ in range(sum(self.matrix.shape) + 1):
            excess = self._excess(points)
            broken = excess.abs() > 1e-13
            rows = self.matrix * ((active := active | broken)[..., None] & ~held[..., None, :])
            if not (broken & (rows != 0).any(-1)).any():
                break
            multipliers = torch.linalg.solve_ex(rows @ rows.mT + ridge, excess[..., None]).result
            free = points - (rows * multipliers).sum(-2).nan_to_num()
            points = free.clamp(0, 1)
            held = held | (points != free)
        return points

    def _excess(self, points: Tensor) -> Tensor:
        sums = points @ self.matrix.T
        return sums - sums.clamp(self.low, self.high)
