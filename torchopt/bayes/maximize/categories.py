"""The domain of a BoTorch model whose inputs include categories."""

import torch
from botorch.models.kernels import CategoricalKernel
from torch import Tensor

from torchopt.bayes.models.posterior import Posterior
from torchopt.bayes.space.domain import Domain
from torchopt.runtime.errors import InputError


class ModelDomain(Domain):
    """The box up to `high`, in which each of `levels` lists the values [count, c] of c columns.

    Points are shares of the `box` (low, width). The model's kernel and transforms give the levels.
    """

    def __init__(self, posterior: Posterior, box: tuple[Tensor, Tensor], high: Tensor) -> None:
        super().__init__(torch.zeros_like(high), high)
        self.levels: dict[tuple[int, ...], Tensor] = {}
        self.is_rounded = False  # by the model itself, so that any point means a valid one
        model, numbered = posterior.model, set[int]()
        has_same_columns = model.train_inputs[0].shape[-1] == len(high)
        for part in model.modules():
            kind, sizes = type(part).__name__, getattr(part, "categorical_features", {})
            self.is_rounded |= kind == "Round"
            if kind in ("Round", "OneHotToNumeric"):
                for start, size in sizes.items():
                    self.levels[tuple(range(start, start + size))] = torch.eye(size).to(high)
            elif kind == "NumericToCategoricalEncoding":
                numbered.update(sizes)
            elif isinstance(part, CategoricalKernel) and has_same_columns:
                dims = part.active_dims
                numbered.update(range(len(high)) if dims is None else dims.tolist())
        for column in sorted(numbered):
            low, width = box[0][column], box[1][column]
            values = posterior.x[..., column].unique()
            if torch.allclose(seen := low + width * values, seen.round()):  # some may be untried
                whole = torch.arange(int(low.ceil()), int((low + width).floor()) + 1).to(low)
                values = (whole - low) / width
            self.levels[column,] = values[(values > -1e-9) & (values < high[column] + 1e-9), None]
        self.is_plain = not self.levels

    def check_categories(self, points: Tensor) -> None:
        """Refuse `points` [..., d] that lie between categories, where a model says nothing."""
        settled = self.settle(points := points.detach())
        for columns in () if self.is_rounded else self.levels:
            if (settled - points)[..., list(columns)].abs().max() > 1e-5:
                raise InputError(
                    f"the model's columns {list(columns)} hold a category, which these points do "
                    "not; use the acquisition's optimize(), or optimize_acqf_mixed"
                )

    def settle(self, points: Tensor) -> Tensor:
        points = super().settle(points)
        for columns, values in self.levels.items():
            gaps = (points[..., None, list(columns)] - values).square().sum(-1)
            points[..., list(columns)] = values[gaps.argmin(-1)]
        return points

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        return self._redrawn(super().sample(count, generator), 1.0, generator)

    def scatter(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        points = super().scatter(centres, radius, count, generator)
        return self._redrawn(points, 1 / (len(self.levels) + 1), generator)

    def slide(self, points: Tensor, directions: Tensor) -> Tensor:
        directions = super().slide(points, directions)
        for columns in self.levels:
            directions[..., list(columns)] = 0
        return directions

    def _redrawn(self, points: Tensor, chance: float, generator: torch.Generator) -> Tensor:
        """`points` [..., count, d], each category of which is drawn again with that `chance`."""
        for columns, values in self.levels.items():
            draws = self.uniform(generator, points.shape[-2]) / chance
            drawn = values[(draws.frac() * len(values)).long()]
            points[..., list(columns)] = drawn.where(draws[:, None] < 1, points[..., list(columns)])
        return points
