"""A space as a domain to search: its grids, categories and constraints or its pool."""

import math
from collections.abc import Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.space.constraints import Polytope
from torchopt.bayes.space.domain import Domain
from torchopt.bayes.space.parameters import Categorical, Ordinal, Real
from torchopt.bayes.space.space import Point, Space
from torchopt.runtime.errors import InputError

_LISTABLE = 5000  # points up to which a finite space is listed and scored in full
_FINE = 40  # levels from which a gradient says something about a grid


class Region(Domain):
    """Constraints are linear in *shares* of each range, which differ from units on log scales."""

    def __init__(
        self, space: Space, device: torch.device, candidates: Sequence[Point] | None = None
    ) -> None:
        cube = Domain.unit(space.width, device)
        super().__init__(cube.low, cube.high)
        self.space, self.candidates = space, candidates
        self._discrete = [(p, columns) for p, columns in space.varying() if p.size < math.inf]
        self._coarse = torch.zeros_like(cube.low, dtype=torch.bool)
        for parameter, columns in self._discrete:
            self._coarse[columns] = isinstance(parameter, Categorical) or parameter.size < _FINE
        self._polytope = _polytope(space, device) if space.constraints else None
        self._logarithmic = [(p, c) for p, c in space.varying() if isinstance(p, Real) and p.log]
        self.is_constrained = bool(space.constraints)
        self.is_plain = not (self._discrete or space.constraints or space.conditions)
        self._anchor = None if self._polytope is None else self._feasible_point(self._polytope)
        if candidates is not None or space.size <= _LISTABLE:
            pool = (space.grid() if candidates is None else space.encode(candidates)).to(device)
            self._rows = (self.spans(pool) & self.contains(pool)).nonzero()[:, 0]
            self.pool = pool[self._rows]
            if not len(self.pool):
                raise InputError("no candidate lies within the bounds and the constraints")

    def decode(self, unit: Tensor) -> Point:
        """The point at `unit` [d], as the user gave it if it is a candidate."""
        if self.candidates is None or self.pool is None:
            return self.space.decode(unit)
        return dict(self.candidates[int(self._rows[(self.pool - unit).abs().sum(-1).argmin()])])

    def without(self, tried: Sequence[Point]) -> "Region":
        """The region less the rows of its pool that were `tried` under a rounded value."""
        if self.pool is None or not tried or not self.space.width:
            return self
        parts = self.space.encode(tried).to(self.pool).split(256)
        found = [torch.cdist(part, self.pool, p=math.inf).min(-1) for part in parts]
        gaps, rows = (torch.cat(each).tolist() for each in zip(*found, strict=True))
        kept = torch.ones_like(self._rows, dtype=torch.bool)
        for point, gap, row in zip(tried, gaps, rows, strict=True):
            if (
                1e-9 < gap < 0.1
                and self.space.rounding(point, self.decode(self.pool[row])) < math.inf
            ):
                kept[row] = False
        region = copy(self)
        region.pool, region._rows = self.pool[kept], self._rows[kept]
        return region

    def spans(self, points: Tensor) -> Tensor:
        """Which points lie within the bounds."""
        return ((points > -1e-9) & (points < 1 + 1e-9)).all(-1)

    def contains(self, points: Tensor) -> Tensor:
        if self._polytope is None:
            return super().contains(points)
        return self._polytope.contains(self._to_shares(points))

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        points = self.settle(super().sample(count, generator))
        if self._anchor is None:
            return points
        points = points.where(self.contains(points)[:, None], self._anchor)
        # Projections pile up on the faces; blends of them fill the inside.
        share = (0.7 * self.uniform(generator, count, 1) - 0.2).clamp_min(0)
        blends = self.settle(points.lerp(points.roll(1, 0), share))
        return blends.where(self.contains(blends)[:, None], points)

    def scatter(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        points = super().scatter(centres, radius, count, generator)
        if not self._discrete:
            return points
        # A short step never leaves a level, so about one discrete parameter a point gets a push.
        pushes = self.uniform(generator, count, len(self.low))
        chosen = self.uniform(generator, len(self._discrete), count, 1) * (len(self._discrete) + 1)
        steps = torch.zeros_like(pushes)
        for (parameter, columns), draw in zip(self._discrete, chosen, strict=True):
            if isinstance(parameter, Categorical):
                push = 1e3 * pushes[:, columns]
            elif isinstance(parameter, Ordinal):
                push = 2 * pushes[:, columns] - 1
            else:
                push = (pushes[:, columns] - 0.5).sign() / (parameter.size - 1)
            steps[:, columns] = push * (draw < 1)
        return self.move(points, steps)

    def slide(self, points: Tensor, directions: Tensor) -> Tensor:
        directions = super().slide(points, directions).masked_fill_(self._coarse, 0)
        if self.space.conditions:
            directions = directions.masked_fill(self.space.inactive(points), 0)
        if self._polytope is None:
            return directions
        nudge = 1e-5 / directions.abs().amax(-1, keepdim=True).clamp_min(1e-290)
        nudged = self._project(points + nudge * directions, self._coarse) - points
        return nudged.masked_fill(nudged.abs() < 1e-12, 0) / nudge

    def settle(self, points: Tensor, held: slice = slice(0)) -> Tensor:
        """Nearby points on the grids and, where they can be found, within the constraints."""
        settled = super().settle(points)
        kept = torch.zeros_like(self._coarse)
        kept[held] = True
        settled = self._project(settled, kept)
        for parameter, columns in self._discrete:
            # Others make up for each rounding, so a mixture on a grid keeps its sum.
            source = points if isinstance(parameter, Categorical) else settled
            settled[..., columns] = parameter.snap(source[..., columns])
            kept[columns] = True
            settled = self._project(settled, kept)
        return self.space.canonical(settled)

    def _project(self, points: Tensor, held: Tensor) -> Tensor:
        if self._polytope is None:
            return points
        before = self._to_shares(points)
        shares = self._polytope.project(before, held)
        return self._from_shares(shares).where(shares != before, points)

    def _to_shares(self, points: Tensor) -> Tensor:
        shares = points.clone()
        for p, columns in self._logarithmic:
            shares[..., columns] = (p.from_unit(points[..., columns]) - p.low) / (p.high - p.low)
        return shares

    def _from_shares(self, shares: Tensor) -> Tensor:
        points = shares.clone()
        for p, columns in self._logarithmic:
            points[..., columns] = p.to_unit(p.low + (p.high - p.low) * shares[..., columns])
        return points

    def _feasible_point(self, polytope: Polytope) -> Tensor:
        """One point that satisfies everything, by an integer programme over the grids' levels."""
        from scipy.linalg import block_diag
        from scipy.optimize import Bounds, LinearConstraint, milp

        # A share is one variable, a count of steps, or a pick of exactly one uneven level.
        blocks, whole, picks = [], [], []
        tops: list[float] = []
        for p, _ in self.space.varying():
            if isinstance(p, Ordinal):
                units = p.encode(p.levels())
                block = ((p.from_unit(units) - p.low) / (p.high - p.low)).numpy().T
                picks.append(slice(len(tops), len(tops) + p.size))
            elif isinstance(p, Real) and p.step is not None:
                block = np.array([[p.step / (p.high - p.low)]])
            else:
                block = np.eye(p.width)
            is_counted = isinstance(p, Real) and p.step is not None
            blocks.append(block)
            tops += [p.size - 1 if is_counted else 1] * block.shape[1]
            whole += [is_counted or isinstance(p, Ordinal)] * block.shape[1]
        shares, ones = block_diag(*blocks), np.zeros((len(picks), len(tops)))
        for row, pick in zip(ones, picks, strict=True):
            row[pick] = 1
        matrix, low, high = (
            t.cpu().numpy() for t in (polytope.matrix, polytope.low, polytope.high)
        )
        rows = [LinearConstraint(matrix @ shares, low, high), LinearConstraint(ones, 1, 1)]
        found = milp(
            np.zeros(len(tops)), integrality=whole, bounds=Bounds(0, tops), constraints=rows
        ).x
        if found is None:
            listed = "; ".join(map(str, self.space.constraints))
            raise InputError(f"no point of the space satisfies the constraints: {listed}")
        return self.settle(self._from_shares(self.low.new_tensor(shares @ found)))


def _polytope(space: Space, device: torch.device) -> Polytope:
    matrix, ends = np.zeros((len(space.constraints), space.width)), []
    for row, constraint in zip(matrix, space.constraints, strict=True):
        origin = 0.0
        for name, coefficient in constraint.coefficients.items():
            parameter = space.parameters[name]
            assert isinstance(parameter, Real)
            origin += coefficient * parameter.low
            row[space.columns.get(name, slice(0))] = coefficient * (parameter.high - parameter.low)
        length = np.linalg.norm(row) or 1.0
        row /= length
        ends.append([(constraint.low - origin) / length, (constraint.high - origin) / length])
    low, high = np.array(ends).T
    return Polytope(*(torch.tensor(array, device=device) for array in (matrix, low, high)))
