"""The part of the unit cube that meets a space's constraints.

Linear constraints are linear in *shares* of each parameter's range, which differ from the cube's
coordinates on a logarithmic scale. Methods take and return points of the cube, [..., d].
"""

from functools import cached_property

import torch
from torch import Tensor

from torchopt.bayes.space.constraints import Mixture
from torchopt.bayes.space.parameters import Ordinal, Real
from torchopt.bayes.space.polytope import Polytope
from torchopt.bayes.space.space import Point, Space

# Uniform sampling.
_REJECTION_RATE = 1 / 8  # the share of the cube from which drawing and rejecting is quick enough
_RESERVOIR = 1024  # points that are brought to equilibrium once, for all later samples
_MIXING = 12  # their steps for each constrained parameter
_REFRESHING = 3  # further steps for each sample, so that no two are the same

# Projection onto a constraint function.
_NEWTON_STEPS = 8
_DIFFERENCE = 1e-7  # the share of a range over which a slope is measured
_MARGIN = 1e-9  # how far inside a step aims, so that rounding cannot leave it outside


class FeasibleSet:
    """Tests, projects and samples the points that meet the constraints of `space`.

    Args:
        space: The parameters and their constraints.
        held: The values of parameters that cannot move.
        device: Where the points are.
    """

    def __init__(self, space: Space, held: Point, device: torch.device) -> None:
        self._space, self._held = space, held
        self._logarithmic = [(p, c) for p, c in space.varying() if isinstance(p, Real) and p.log]
        self.polytope = _polytope_of(space, device)
        self._sparse = [
            _optional_ingredients(space, mixture)
            for mixture in space.constraints
            if isinstance(mixture, Mixture) and mixture.at_most is not None
        ]

    def contains(self, points: Tensor) -> Tensor:
        """Return which points meet every constraint."""
        inside = self._meets_linear(self.to_shares(points))
        if self._space.functions:
            inside[inside.clone()] = (self._function_values(points[inside]) <= 0).all(-1)
        return inside

    def project(self, points: Tensor, held: Tensor, with_functions: bool = True) -> Tensor:
        """Move points onto the constraints where that is possible, leaving `held` columns alone."""
        before = self.to_shares(points)
        shares = self.polytope.project(before, held)
        if self._sparse:
            shares, held = self._drop_smallest(shares, held)
            shares = self.polytope.project(shares, held)
        if self._space.functions and with_functions:
            rows = shares.reshape(-1, shares.shape[-1])
            shares = self._project_onto_functions(rows, held.expand_as(shares).reshape_as(rows))
        shares = shares.view_as(before)
        return self.from_shares(shares).where(shares != before, points)

    def within_linear(self, points: Tensor, generator: torch.Generator) -> Tensor:
        """Turn uniform points [n, d] of the cube into uniform ones within the linear constraints.

        If enough are within them, the others are dropped. If not, the constrained columns come
        from hit-and-run walks, which are uniform in shares.
        """
        inside = self._meets_linear(self.to_shares(points))
        if inside.sum() >= _REJECTION_RATE * len(points):
            return points[inside]
        starts, held = self._reservoir
        if not len(starts):
            return points
        rows = torch.randint(len(starts), (len(points),), generator=generator, device="cpu")
        walked = self._on_cpu.walk(starts[rows], held[rows], _REFRESHING, generator).to(points)
        return self.from_shares(walked).where(self._is_constrained.to(points.device), points)

    def to_shares(self, points: Tensor) -> Tensor:
        """Return how far along its range each value lies, on a linear scale."""
        shares = points.clone()
        for p, columns in self._logarithmic:
            shares[..., columns] = (p.from_unit(points[..., columns]) - p.low) / (p.high - p.low)
        return shares

    def from_shares(self, shares: Tensor) -> Tensor:
        """Undo `to_shares`."""
        points = shares.clone()
        for p, columns in self._logarithmic:
            points[..., columns] = p.to_unit(p.low + (p.high - p.low) * shares[..., columns])
        return points

    def _meets_linear(self, shares: Tensor) -> Tensor:
        inside = self.polytope.contains(shares)
        for columns, most in self._sparse:
            inside &= (shares[..., columns] > 0).sum(-1) <= most
        return inside

    def _drop_smallest(self, shares: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Set a mixture's smallest ingredients to 0 until `at_most` remain, and hold them at 0."""
        for columns, most in self._sparse:
            amounts, is_held = shares[..., columns], held.expand_as(shares)[..., columns]
            priority = amounts.where(~is_held, torch.where(amounts > 0, 2.0, -1.0))
            ranks = priority.argsort(descending=True, stable=True).argsort()
            dropped = torch.zeros_like(shares, dtype=torch.bool)
            dropped[..., columns] = (ranks >= most) & ~is_held
            shares, held = shares.masked_fill(dropped, 0), held | dropped
        return shares, held

    @cached_property
    def _is_constrained(self) -> Tensor:
        """Which columns [d] appear in a linear constraint, on the CPU."""
        return (self.polytope.matrix != 0).any(0).cpu()

    @cached_property
    def _reservoir(self) -> tuple[Tensor, Tensor]:
        """A stock of uniform feasible points [n, d] in shares, and a mask of their held columns."""
        generator = torch.Generator().manual_seed(0)
        shape = _RESERVOIR, self._space.width
        points = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
        values = self._space.encode([self._held])
        held = self._space.mask(self._held)
        shares, held = self._drop_smallest(self.to_shares(values.where(held, points)), held)
        shares = self._on_cpu.project(shares, held)
        found = self._on_cpu.contains(shares)
        held = (held | ~self._is_constrained).expand_as(shares)[found]
        steps = _MIXING * int((~held[:1]).sum())
        return self._on_cpu.walk(shares[found], held, steps, generator), held

    @cached_property
    def _on_cpu(self) -> Polytope:
        """The polytope on the CPU, where walks run so that they are the same for every device."""
        return _polytope_of(self._space, torch.device("cpu"))

    def _function_values(self, points: Tensor) -> Tensor:
        """Return the value [n, functions] of each constraint function at points [n, d]."""
        functions = self._space.functions
        named = self._space.decode_rows(points, self._held)
        values = [function(point) for point in named for function in functions]
        return points.new_tensor(values).view(len(points), len(functions))

    def _project_onto_functions(self, shares: Tensor, held: Tensor) -> Tensor:
        """Move shares [n, d] to where the constraint functions hold, by Newton's method."""
        shares, rows = shares.clone(), torch.arange(len(shares), device=shares.device)
        for _ in range(_NEWTON_STEPS if (~held & (self._differences > 0)).any() else 0):
            values = self._function_values(self.from_shares(shares[rows]))
            is_broken = (values > 0).any(-1) & (values < torch.inf).all(-1)
            rows, values = rows[is_broken], values[is_broken]
            if not len(rows):
                break
            before = shares[rows]
            after = self._linearised(before, values, held[rows]).project(before, held[rows])
            shares[rows] = after
            rows = rows[(after != before).any(-1)]
        return shares

    def _linearised(self, shares: Tensor, values: Tensor, held: Tensor) -> Polytope:
        """Return a polytope for each point: the linear constraints and the functions' tangents."""
        slopes = shares.new_zeros(*values.shape, shares.shape[-1])
        columns = ((self._differences > 0) & ~held.all(0)).nonzero()[:, 0]
        steps = self._differences.where(shares + self._differences <= 1, -self._differences)
        shifted = shares[:, None] + steps.diag_embed()[:, columns]  # [n, columns, d]
        there = self._function_values(self.from_shares(shifted.flatten(0, 1)))
        changes = there.view(*shifted.shape[:2], values.shape[1]).mT - values[..., None]
        slopes[..., columns] = (changes / steps[:, None, columns]).nan_to_num(0, 0, 0)
        lengths = slopes.norm(dim=-1)
        normals = (slopes / lengths[..., None]).nan_to_num(0)
        limits = (normals * shares[:, None]).sum(-1) - values / lengths - _MARGIN
        linear, count = self.polytope, len(shares)
        return Polytope(
            torch.cat([linear.matrix.expand(count, -1, -1), normals], 1),
            torch.cat([linear.low.expand(count, -1), torch.full_like(limits, -torch.inf)], 1),
            torch.cat([linear.high.expand(count, -1), limits.where(lengths > 0, torch.inf)], 1),
        )

    @cached_property
    def _differences(self) -> Tensor:
        """The finite-difference step [d] of each column, or 0 where no function has a slope."""
        steps = self.polytope.matrix.new_zeros(self._space.width)
        used = {name for function in self._space.functions for name in function.names}
        for name, columns in self._space.columns.items():
            p = self._space.parameters[name]
            if name in used and isinstance(p, Real) and not isinstance(p, Ordinal):
                steps[columns] = _DIFFERENCE if p.step is None else p.step / (p.high - p.low)
        return steps


def _polytope_of(space: Space, device: torch.device) -> Polytope:
    """Return the space's linear constraints as a polytope, in shares of each parameter's range."""
    matrix = torch.zeros(len(space.constraints), space.width, dtype=torch.float64, device="cpu")
    ends = matrix.new_zeros(len(matrix), 2)
    for row, constraint in enumerate(space.constraints):
        ends[row] = ends.new_tensor([constraint.low, constraint.high])
        for name, coefficient in constraint.coefficients.items():
            p = space.parameters[name]
            assert isinstance(p, Real)
            ends[row] -= coefficient * p.low
            matrix[row, space.columns.get(name, slice(0))] = coefficient * (p.high - p.low)
    lengths = matrix.norm(dim=-1, keepdim=True)
    lengths = lengths.where(lengths > 0, 1)
    return Polytope((matrix / lengths).to(device), *(ends / lengths).to(device).T)


def _optional_ingredients(space: Space, mixture: Mixture) -> tuple[list[int], int]:
    """Return the columns of the ingredients that may be left out, and how many may be used."""
    required = space.required_ingredients(mixture)
    optional = [n for n in mixture.coefficients if n not in required and n in space.columns]
    return [space.columns[name].start for name in optional], (mixture.at_most or 0) - len(required)
