"""Distances between points, batched and exact. `distances` has their scalar twins for kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

EUCLIDEAN, MANHATTAN, CHEBYSHEV, ATT, GEO, HAVERSINE, GEOM = range(7)
UNROUNDED, NEAREST, UP, DOWN = range(4)
EARTH_RADIUS = 6371.0088  # km, the mean
TSPLIB_EARTH_RADIUS = 6378.388
GEOM_RADIUS = 6378388.0  # m


class Metric(NamedTuple):
    formula: int
    rounding: int
    dimensions: int | None = None

    @property
    def on_sphere(self) -> bool:
        return self.formula in (GEO, HAVERSINE, GEOM)

    def prepare(self, points: Tensor) -> Tensor:
        """Return the coordinates that the formula takes, which are radians on a sphere."""
        if self.formula == GEO:  # degrees.minutes, and TSPLIB's own value of pi
            degrees = points.trunc()
            return 3.141592 * (degrees + 5.0 * (points - degrees) / 3.0) / 180.0
        return points.deg2rad() if self.on_sphere else points

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the distances between prepared points, given as `[..., d]` each."""
        lengths = self._unrounded(a, b)
        if self.rounding == NEAREST:
            return (lengths + 0.5).floor()  # `round` would go half to even
        if self.rounding == UNROUNDED:
            return lengths
        return lengths.ceil() if self.rounding == UP else lengths.floor()

    def _unrounded(self, a: Tensor, b: Tensor) -> Tensor:
        gap = a - b
        if self.formula == MANHATTAN:
            return gap.abs().sum(-1)
        if self.formula == CHEBYSHEV:
            return gap.abs().amax(-1)
        if self.formula == GEO:
            q1, q2, q3 = gap[..., 1].cos(), gap[..., 0].cos(), (a[..., 0] + b[..., 0]).cos()
            cosine = 0.5 * ((1.0 + q1) * q2 - (1.0 - q1) * q3)
            return TSPLIB_EARTH_RADIUS * cosine.clamp(-1.0, 1.0).acos() + 1.0
        if self.on_sphere:
            sines = (0.5 * gap).sin().square()
            chord = sines[..., 0] + a[..., 0].cos() * b[..., 0].cos() * sines[..., 1]
            angle = 2.0 * chord.sqrt().clamp(max=1.0).asin()
            return GEOM_RADIUS * angle + 1.0 if self.formula == GEOM else EARTH_RADIUS * angle
        squares = gap.square().sum(-1)
        return (squares / 10.0 if self.formula == ATT else squares).sqrt()

    def embed(self, points: Tensor) -> Tensor:
        """Place prepared points in a flat space where near ones are near in this metric too."""
        if not self.on_sphere:
            return points
        latitude, longitude = points.T
        ring = latitude.cos()
        space = torch.stack([ring * longitude.cos(), ring * longitude.sin(), latitude.sin()], 1)
        space = space - space.mean(0)
        return space @ torch.linalg.eigh(space.T @ space).eigenvectors.flip(1)  # widest axes first


METRICS = {
    "euclidean": Metric(EUCLIDEAN, UNROUNDED),
    "manhattan": Metric(MANHATTAN, UNROUNDED),
    "chebyshev": Metric(CHEBYSHEV, UNROUNDED),
    "haversine": Metric(HAVERSINE, UNROUNDED, 2),
    "euc_2d": Metric(EUCLIDEAN, NEAREST, 2),
    "euc_3d": Metric(EUCLIDEAN, NEAREST, 3),
    "ceil_2d": Metric(EUCLIDEAN, UP, 2),
    "man_2d": Metric(MANHATTAN, NEAREST, 2),
    "man_3d": Metric(MANHATTAN, NEAREST, 3),
    "max_2d": Metric(CHEBYSHEV, NEAREST, 2),
    "max_3d": Metric(CHEBYSHEV, NEAREST, 3),
    "att": Metric(ATT, UP, 2),
    "geo": Metric(GEO, DOWN, 2),
    "geom": Metric(GEOM, DOWN, 2),
    "exact_2d": Metric(EUCLIDEAN, UNROUNDED, 2),
}
