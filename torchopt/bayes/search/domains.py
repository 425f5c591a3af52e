"""The domain of a BoTorch model: its bounds, its categories, and constraints in BoTorch's form."""

from collections.abc import Callable, Sequence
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


class ModelDomain:
    """The map between a model's inputs and the unit cube, and the `domain` to search in it.

    Args:
        model: The model, whose kernel and input transforms say which columns hold categories.
        bounds: The lows and highs [2, d] of its inputs.
        observed: Its training inputs [..., n, d].
        inequalities: Linear constraints, as `optimize_acqf` takes them.
        equalities: Likewise.
    """

    def __init__(
        self,
        model: Any,
        bounds: Tensor,
        observed: Tensor,
        inequalities: LinearConstraints,
        equalities: LinearConstraints,
    ) -> None:
        low, high = bounds.clone()
        blocks, numbered = _categories(model, len(low))
        parameters: dict[int, Any] = dict.fromkeys(range(len(low)), Real(0, 1))
        for column in numbered:
            levels = _levels(observed[..., column], low[column], high[column])
            low[column], high[column] = levels[0], levels[-1]
            parameters[column] = Ordinal(levels) if len(levels) > 1 else Real(0, 1)
        is_held = high == low
        for start, size in blocks.items():
            block = slice(start, start + size)
            is_allowed = (high[block] > 0.5) & (low[block].sum() - low[block] < 0.5)
            parameters[start] = Categorical(range(size), (~is_allowed).nonzero()[:, 0].tolist())
            for column in range(start + 1, start + size):
                del parameters[column]
            low[block], high[block], is_held[block] = 0, 1, False
        self.box = low, torch.where(is_held, 1, high - low)
        # A model that rounds its own inputs gives any point a meaning.
        is_rounded = any(isinstance(part, Round) for part in model.modules())
        one_hot = [start + k for start, size in blocks.items() for k in range(size)]
        self._strict = [] if is_rounded else [c for c in [*numbered, *one_hot] if not is_held[c]]

        constraints = [self._linear(*each, is_equation=False) for each in inequalities]
        constraints += [self._linear(*each, is_equation=True) for each in equalities]
        self.domain = Domain(torch.zeros_like(low), (~is_held).to(low))
        if constraints or blocks or numbered:
            constraints += [Linear({str(c): 1}, 0, 0) for c in is_held.nonzero()[:, 0].tolist()]
            space = Space({str(column): each for column, each in parameters.items()}, constraints)
            self.domain = Region(space, low.device)

    def to_unit(self, X: Tensor) -> Tensor:
        """Return the model's inputs [..., d] as points of the unit cube."""
        return (X - self.box[0]) / self.box[1]

    def from_unit(self, points: Tensor) -> Tensor:
        """Return points [..., d] of the unit cube as the model's inputs."""
        return self.box[0] + self.box[1] * points

    def restrict_to(self, constraints: Sequence[Callable[[Tensor], Tensor]]) -> None:
        """Keep to the inputs [d] at which each of the `constraints` is at least 0."""

        def admits(points: Tensor) -> Tensor:
            inputs = self.from_unit(points.detach()).flatten(end_dim=-2)
            slacks = torch.stack([torch.vmap(each)(inputs).flatten() for each in constraints])
            return (slacks >= 0).all(0).view(points.shape[:-1])

        self.domain = self.domain.admitting(admits)

    def check_categories(self, points: Tensor) -> None:
        """Refuse `points` [..., d] that lie between categories, where a model says nothing."""
        if not self._strict:
            return
        gaps = (self.domain.settle(points.detach()) - points).abs().flatten(end_dim=-2).amax(0)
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
    """Return the size of each one-hot block by its first column, and the numbered columns."""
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


def _levels(seen: Tensor, low: Tensor, high: Tensor) -> list[float]:
    """Return a column's categories within its bounds. Whole numbers may include untried ones."""
    levels = seen.unique()
    if torch.allclose(levels, levels.round()):
        levels = torch.arange(int(low.ceil()), int(high.floor()) + 1).to(low)
    return levels[(levels > low - 1e-9) & (levels < high + 1e-9)].tolist() or [float(low)]
