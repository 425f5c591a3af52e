"""The domain of a BoTorch model: its bounds, its categories, and constraints in BoTorch's form."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from botorch.models.kernels import CategoricalKernel
from botorch.models.transforms.input import NumericToCategoricalEncoding, OneHotToNumeric, Round
from torch import Tensor

from torchopt.bayes.space import Categorical, Linear, Ordinal, Real, Space
from torchopt.bayes.space.domain import Domain
from torchopt.bayes.space.region import Region
from torchopt.runtime.errors import InputError

# (indices, coefficients, value): the sum of X[indices] × coefficients is at least, or is, the value
LinearConstraints = Sequence[tuple[Tensor, Tensor, float]]
# (function, True): the function of one point is at least 0
NonlinearConstraints = Sequence[tuple[Callable[[Tensor], Tensor], bool]]
Constraints = tuple[LinearConstraints | None, LinearConstraints | None, NonlinearConstraints | None]


class ModelDomain:
    """The map between a model's inputs and the unit cube, and the `domain` to search in it.

    Args:
        model: The model, whose kernel and input transforms say which columns hold categories.
        bounds: The lows and highs [2, d] of its inputs.
        observed: Its training inputs [..., n, d].
        constraints: The inequalities, the equations and the nonlinear constraints, each in the
            form that `optimize_acqf` takes.
    """

    def __init__(
        self, model: Any, bounds: Tensor, observed: Tensor, constraints: Constraints
    ) -> None:
        blocks, numbered = _categories(model, bounds.shape[1])
        parameters, low, high = _parameters(bounds, observed, blocks, numbered)
        is_held = high == low
        self.box = low, torch.where(is_held, 1, high - low)
        # A model that rounds its own inputs gives any point a meaning.
        is_rounded = any(isinstance(part, Round) for part in model.modules())
        one_hot = [start + k for start, size in blocks.items() for k in range(size)]
        self._strict = [] if is_rounded else [c for c in [*numbered, *one_hot] if not is_held[c]]

        inequalities, equalities, nonlinear = constraints
        linear = [self._linear(*each, is_equation=False) for each in inequalities or ()]
        linear += [self._linear(*each, is_equation=True) for each in equalities or ()]
        self.domain = Domain(torch.zeros_like(low), (~is_held).to(low))
        if linear or blocks or numbered:
            linear += [Linear({str(c): 1}, 0, 0) for c in is_held.nonzero()[:, 0].tolist()]
            self.domain = Region(Space(parameters, linear), low.device)
        if nonlinear:
            self.domain = self.domain.admitting(partial(self._meets, nonlinear))

    def to_unit(self, X: Tensor) -> Tensor:
        """Return the model's inputs [..., d] as points of the unit cube."""
        return (X - self.box[0]) / self.box[1]

    def from_unit(self, points: Tensor) -> Tensor:
        """Return points [..., d] of the unit cube as the model's inputs."""
        return self.box[0] + self.box[1] * points

    def _meets(self, constraints: NonlinearConstraints, points: Tensor) -> Tensor:
        """Return which points [..., d] of the unit cube meet all the nonlinear constraints."""
        inputs = self.from_unit(points.detach()).flatten(end_dim=-2)
        slacks = torch.stack([torch.vmap(each)(inputs).flatten() for each, _ in constraints])
        return (slacks >= 0).all(0).view(points.shape[:-1])

    def check_categories(self, points: Tensor) -> None:
        """Refuse `points` [..., d] that lie between categories, where a model says nothing."""
        if not self._strict:
            return
        gaps = (self.domain.repair(points.detach()) - points).abs().flatten(end_dim=-2).amax(0)
        if wrong := [column for column in self._strict if gaps[column] > 1e-5]:
            raise InputError(
                f"the model's columns {wrong} hold a category, which these points do not; "
                "use the acquisition's optimize(), or optimize_acqf_mixed"
            )

    def _linear(self, indices: Tensor, factors: Tensor, value: float, is_equation: bool) -> Linear:
        """Restate a constraint on the model's inputs as one on the unit cube."""
        low, width = self.box
        if indices.ndim != 1:
            raise InputError("a constraint must be on one point, and so have a vector of indices")
        row = torch.zeros_like(low).index_put_((indices.to(low.device),), factors.to(low), True)
        terms = {str(column): term for column, term in enumerate((row * width).tolist()) if term}
        least = float(value - row @ low)
        return Linear(terms, least, least if is_equation else torch.inf)


def _categories(model: Any, width: int) -> tuple[dict[int, int], list[int]]:
    """Find the columns in which a model holds categories.

    Returns the size of each one-hot block by its first column, and the columns that hold a
    category as one number.
    """
    blocks: dict[int, int] = {}
    numbered: set[int] = set()
    kernel_columns: set[int] = set()
    for part in model.modules():
        if isinstance(part, Round | OneHotToNumeric):
            blocks |= part.categorical_features
        elif isinstance(part, NumericToCategoricalEncoding):
            numbered.update(part.categorical_features)
        elif isinstance(part, CategoricalKernel):
            dims = part.active_dims
            kernel_columns.update(range(width) if dims is None else dims.tolist())
    # After a transform of the categories, the kernel's columns are no longer those of the inputs.
    return blocks, sorted(numbered if blocks or numbered else kernel_columns)


def _parameters(
    bounds: Tensor, observed: Tensor, blocks: dict[int, int], numbered: list[int]
) -> tuple[dict[str, Any], Tensor, Tensor]:
    """Return a parameter for each column or one-hot block, and the columns' lows and highs [d]."""
    low, high = bounds.clone()
    parameters: dict[str, Any] = dict.fromkeys(map(str, range(len(low))), Real(0, 1))
    for column in numbered:
        levels = _levels(observed[..., column], low[column], high[column])
        low[column], high[column] = levels[0], levels[-1]
        if len(levels) > 1:
            parameters[str(column)] = Ordinal(levels)
    for start, size in blocks.items():
        block = slice(start, start + size)
        is_allowed = (high[block] > 0.5) & (low[block].sum() - low[block] < 0.5)
        parameters[str(start)] = Categorical(range(size), (~is_allowed).nonzero()[:, 0].tolist())
        for column in range(start + 1, start + size):
            del parameters[str(column)]
        low[block], high[block] = 0, 1
    return parameters, low, high


def _levels(seen: Tensor, low: Tensor, high: Tensor) -> list[float]:
    """Return a column's categories within its bounds. Whole numbers may include untried ones."""
    levels = seen.unique()
    if torch.allclose(levels, levels.round()):
        levels = torch.arange(int(low.ceil()), int(high.floor()) + 1).to(low)
    return levels[(levels > low - 1e-9) & (levels < high + 1e-9)].tolist() or [float(low)]
