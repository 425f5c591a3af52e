"""A space as a domain to search, with its grids, categories, constraints or candidates."""

import math
from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import cycle

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from torchopt.bayes.space.candidates import Candidates
from torchopt.bayes.space.domain import Domain
from torchopt.bayes.space.feasible import FeasibleSet
from torchopt.bayes.space.integer_program import solve_on_grids
from torchopt.bayes.space.parameters import Categorical, Ordinal
from torchopt.bayes.space.space import Point, Space
from torchopt.runtime.errors import InputError

_LISTABLE = 5000  # points up to which a finite space is listed and scored in full
_FINE = 40  # levels from which a gradient says something about a grid
_ROUNDED = 0.02  # the distance by which a run, as it was written down, may miss a constraint
_SAME = 1e-9  # coordinates that differ by less are equal

# Sampling under constraints.
_LEAST_DRAWS = 256  # points that are drawn at a time
_REJECTION_ROUNDS = 16  # times that this is done before points are projected instead
_DESIGN_DRAWS = 512  # points among which one of the initial design is chosen


class Region(Domain):
    """The points of the unit cube that an optimiser may propose.

    Args:
        space: The parameters and their constraints.
        device: Where the points are.
        candidates: The only points allowed, if there is such a table.
        held: Values that every point must have.

    Raises:
        InputError: If no point is allowed.
    """

    def __init__(
        self,
        space: Space,
        device: torch.device,
        candidates: Candidates | None = None,
        held: Point | None = None,
    ) -> None:
        self.space, self.candidates, self.held = space, candidates, held or {}
        self._is_held = space.mask(self.held).to(device)
        values = space.encode([self.held])[0].to(device)
        super().__init__(values.where(self._is_held, 0), values.where(self._is_held, 1))

        free = {name: space.parameters[name] for name in space.columns if name not in self.held}
        self._discrete = [(p, space.columns[name]) for name, p in free.items() if p.size < math.inf]
        coarse = [n for n, p in free.items() if isinstance(p, Categorical) or p.size < _FINE]
        self._has_no_slope = self._is_held | space.mask(coarse).to(device)

        has_constraints = bool(space.constraints or space.functions)
        self._feasible = FeasibleSet(space, self.held, device) if has_constraints else None
        self.is_constrained = has_constraints or bool(self.held.keys() & space.conditions)
        self.is_plain = not (self._discrete or has_constraints or space.conditions)

        if candidates is not None:
            self._make_pool(candidates.units[: candidates.allowed].to(device))
            self.known = {name: partial(candidates.look_up, name) for name in candidates.known}
        elif math.prod(float(parameter.size) for parameter in free.values()) <= _LISTABLE:
            self._make_pool(space.grid(self.held).to(device))
        elif self.is_constrained:
            self._fallback = self._find_point()

    def holding(self, values: Point) -> "Region":
        """Return the region in which these parameters, and no others, are held at these values."""
        if values == self.held:
            return self
        return Region(self.space, self.low.device, self.candidates, values)

    def decode(self, unit: Tensor) -> Point:
        """Return the point at `unit` [d], exactly as the user gave it if it is a candidate."""
        if self.candidates is None or self.pool is None:
            return self.space.decode_rows(unit[None], self.held)[0]
        return self._points_in((self.pool - unit).abs().sum(-1).argmin()[None].tolist())[0]

    def without(self, tried: Sequence[Point]) -> "Region":
        """Return the region without the pool's rows that equal a tried point, within rounding."""
        if self.pool is None or not tried or not self.pool.numel():
            return self
        tree = KDTree(self.pool.cpu().numpy(), balanced_tree=False)
        units = self.space.encode(tried).numpy()
        gaps, rows = tree.query(units, p=math.inf, distance_upper_bound=0.1)
        near = np.flatnonzero(np.isfinite(gaps)).tolist()
        kept = np.ones(len(self.pool), bool)
        for i, listed in zip(near, self._points_in(rows[near].tolist()), strict=True):
            kept[rows[i]] &= self.space.rounding(tried[i], listed) == math.inf
        return self._keeping(torch.tensor(kept, device=self.pool.device))

    def for_batch(self, shared: Sequence[str], count: int) -> "Region":
        """Return the region with only the pool's rows that could start a batch of `count`.

        Those are the rows whose values of the `shared` parameters occur in enough other rows.
        """
        columns = self.space.mask(shared).to(self.low.device)
        if self.pool is None or not len(self.pool) or not columns.any():
            return self
        groups = self.pool[:, columns].unique(dim=0, return_inverse=True)[1]
        sizes = groups.bincount()
        return self._keeping(sizes[groups] >= min(count, int(sizes.max())))

    def _keeping(self, kept: Tensor) -> "Region":
        """Return the region with only those rows of its pool for which `kept` is true."""
        assert self.pool is not None
        region = copy(self)
        region.pool, region._rows = self.pool[kept], self._rows[kept]
        return region

    def within_bounds(self, points: Tensor) -> Tensor:
        """Return which points lie within the space's bounds and have no retired choice."""
        inside = ((points > -_SAME) & (points < 1 + _SAME)).all(-1)
        for parameter, columns in self.space.varying():
            if isinstance(parameter, Categorical) and parameter.retired:
                is_retired = parameter.retired_columns().to(points.device)
                inside &= (points[..., columns][..., is_retired] < 1).all(-1)
        return inside

    @property
    def dimensions(self) -> int:
        """The number of parameters that are free to vary."""
        return len(self.space.columns.keys() - self.held)

    def repeatable(self, x: Tensor) -> Tensor:
        """Return which runs [n, d] meet the bounds and the constraints, within rounding."""
        if self._feasible is None:
            return self.within_bounds(x)
        spanned = self.within_bounds(x)
        inside, is_near = x[spanned], torch.zeros_like(spanned)
        projected = self._feasible.project(inside, self._is_held)
        gaps = (projected - inside).norm(dim=-1)
        is_near[spanned] = self._feasible.contains(projected) & (gaps <= _ROUNDED)
        return is_near

    def contains(self, points: Tensor) -> Tensor:
        """Return which points meet the constraints and have the held values."""
        inside = super().contains(points)
        if self.held:
            differs = (points - self.low).abs() > _SAME
            if self.space.conditions:
                differs |= self.space.inactive(points)
            inside &= ~(differs & self._is_held).any(-1)
        return inside if self._feasible is None else inside & self._feasible.contains(points)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw points [count, d], uniformly unless few points meet the constraints."""
        if not self.is_constrained:
            return self.repair(super().sample(count, generator))
        if self.pool is not None:
            found = self.pool[self.uniform(generator, len(self.pool)).argsort()]
        elif not len(found := self._draw_allowed(count, generator)):
            found = self._fallback[None]
        return found[torch.arange(count, device=found.device) % len(found)]

    def map_design(self, target: Tensor, generator: torch.Generator) -> Tensor:
        """Map a design's point [1, d] from the unit cube into the region, keeping the design even.

        Uniform points are halved at the median of one coordinate after another, and the target's
        digits say which half to keep. Each of them is therefore equally likely to be chosen.
        """
        if not self.is_constrained or self.candidates is not None:
            return super().map_design(target, generator)
        points = self.sample(_DESIGN_DRAWS, generator) if self.pool is None else self.pool
        places = target.flatten().tolist()
        for axis in cycle((points != points[:1]).any(0).nonzero()[:, 0].tolist()):
            if len(points) == 1:
                break
            order, half = points[:, axis].argsort(stable=True), len(points) // 2
            place, cut = places[axis], half / len(points)
            points = points[order[:half] if place < cut else order[half:]]
            places[axis] = place / cut if place < cut else (place - cut) / (1 - cut)
        return points[0].view_as(target) if len(points) else target

    def sample_around(
        self, centres: Tensor, radius: Tensor, count: int, generator: torch.Generator
    ) -> Tensor:
        """Draw points around the centres, changing about one discrete parameter in each."""
        points = super().sample_around(centres, radius, count, generator)
        if not self._discrete:
            return points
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

    def feasible_directions(self, points: Tensor, directions: Tensor) -> Tensor:
        """Remove from each direction the part that would break a bound or a constraint."""
        directions = super().feasible_directions(points, directions)
        directions = directions.masked_fill(self._has_no_slope, 0)
        if self.space.conditions:
            directions = directions.masked_fill(self.space.inactive(points), 0)
        if self._feasible is None:
            return directions
        nudge = 1e-5 / directions.abs().amax(-1, keepdim=True).clamp_min(1e-290)
        nudged = self._feasible.project(points + nudge * directions, self._has_no_slope) - points
        return nudged.masked_fill(nudged.abs() < 1e-12, 0) / nudge

    def repair(
        self, points: Tensor, held: Tensor | None = None, with_functions: bool = True
    ) -> Tensor:
        """Move points onto the grids and, where that is possible, within the constraints.

        The columns for which `held` [d] is true must be on their grids, and do not move. Unless
        `with_functions`, the constraint functions are ignored.
        """
        kept = self._is_held.clone() if held is None else self._is_held | held
        repaired, grids = super().repair(points), []
        for parameter, columns in self._discrete:
            if not isinstance(parameter, Categorical):
                grids.append((parameter, columns))
            elif held is None or not held[columns].all():
                repaired[..., columns] = parameter.snap(points[..., columns])
        if self._feasible is not None:
            repaired = self._feasible.project(repaired, kept, with_functions)
        for index, (parameter, columns) in enumerate(grids):
            repaired[..., columns] = parameter.snap(repaired[..., columns])
            kept[columns] = True
            # The others make up for each rounding, so a mixture on a grid keeps its sum.
            # Functions are costly to follow, so only the last two parameters do that for them.
            if self._feasible is not None:
                is_late = index >= len(grids) - 2
                repaired = self._feasible.project(repaired, kept, with_functions and is_late)
        return self.space.canonical(repaired)

    def _points_in(self, rows: list[int]) -> list[Point]:
        """Return the points in these rows of the pool."""
        assert self.pool is not None
        if self.candidates is None:
            return self.space.decode_rows(self.pool[rows], self.held)
        return [dict(self.candidates.points[row]) for row in self._rows[rows].tolist()]

    def _make_pool(self, points: Tensor) -> None:
        """Make a pool of those of the points that are allowed."""
        self._rows = (self.within_bounds(points) & self.contains(points)).nonzero()[:, 0]
        self.pool = points[self._rows]
        if not len(self.pool):
            raise self._empty_error()

    def _draw_allowed(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw allowed points by rejection, and by projection if that finds far too few."""
        found = self.low.new_empty(0, len(self.low))
        for _ in range(_REJECTION_ROUNDS):
            points = super().sample(max(count, _LEAST_DRAWS), generator)
            if self._feasible is not None:
                points = self._feasible.within_linear(points, generator)
            points = self.repair(points, with_functions=False)
            found = torch.cat([found, points[self.contains(points)]])
            if 2 * len(found) >= count:
                break
        if 4 * len(found) >= count:
            return found
        edge = self.repair(points)  # projections pile up on the edge; blends fill the inside
        blends = self.repair(edge.lerp(edge.roll(1, 0), self.uniform(generator, len(edge), 1)))
        points = torch.cat([blends, edge])
        return torch.cat([found, points[self.contains(points)]])

    def _find_point(self) -> Tensor:
        """Return one allowed point [d], which proves that the region is not empty."""
        generator = torch.Generator().manual_seed(0)
        found = self._draw_allowed(1, generator)
        if not len(found) and (feasible := self._feasible) is not None:
            held = feasible.to_shares(self.low).where(self._is_held, math.nan)
            if (shares := solve_on_grids(self.space, feasible.polytope, held)) is not None:
                found = self.repair(feasible.from_shares(shares[None]))
                found = found[self.contains(found)]
        if not len(found):
            raise self._empty_error()
        return found[0]

    def _empty_error(self) -> InputError:
        """Return the error for an empty region, which lists everything that a point must meet."""
        demands = [*map(str, self.space.constraints), *(f"{f} <= 0" for f in self.space.functions)]
        demands += [f"{name} = {value!r}" for name, value in self.held.items()]
        if self.candidates is None:
            return InputError(f"no point of the space satisfies: {'; '.join(demands)}")
        demands += [f"the limits on {name!r}" for name in self.candidates.listed]
        return InputError(f"no candidate satisfies: {'; '.join(['the bounds', *demands])}")
