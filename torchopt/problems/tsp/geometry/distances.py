"""The length of an edge, inside kernels. Each kind of distance is compiled for separately.

Lengths are float64, or float32 where `narrowed` finds that exact. An edge that no tour may use is
+inf and one that every tour must use is -inf, so a move that adds the one or drops the other is
never accepted. A missing road is merely very long, so that a search can start on one and leave it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.kernels.jit import device_function, method, routine
from torchopt.kernels.lanes import INF32, Array, f32, i32, lane, lanes, times, u32, u64
from torchopt.problems.tsp.geometry.metrics import (
    ATT,
    CHEBYSHEV,
    EARTH_RADIUS,
    EUCLIDEAN,
    GEO,
    GEOM,
    GEOM_RADIUS,
    MANHATTAN,
    NEAREST,
    TSPLIB_EARTH_RADIUS,
    UNROUNDED,
    UP,
    Metric,
)

LONGEST_NARROW = 2**21  # so that the eight lengths of a move add up exactly in a float32


@method
def distance(distances: Any, a: int, b: int) -> float:
    return distances.distance(a, b)


class Plane(NamedTuple):
    """Measures straight lines between points in two dimensions."""

    points: Array  # x and y in turn, flat
    rounding: int

    def distance(self, a: int, b: int) -> float:
        dx = self.points[u32(2 * a)] - self.points[u32(2 * b)]
        dy = self.points[u32(2 * a + 1)] - self.points[u32(2 * b + 1)]
        return _rounded(math.sqrt(times(dx, dx) + times(dy, dy)), self.rounding)


class Lattice(NamedTuple):
    """Measures rounded straight lines between points with whole coordinates, without float64."""

    points: Array
    rounding: int

    def distance(self, a: int, b: int) -> float:
        dx = i32(self.points[u32(2 * a)] - self.points[u32(2 * b)])
        dy = i32(self.points[u32(2 * a + 1)] - self.points[u32(2 * b + 1)])
        estimate = math.sqrt(f32(dx) * f32(dx) + f32(dy) * f32(dy))
        # That is within a half, so `root` is right or one short. Squares may wrap; `rest` cannot.
        root = i32(estimate + (f32(0.5) if self.rounding == UP else f32(0)))
        rest = i32(dx * dx + dy * dy - root * root)
        return f32(i32(root + (rest > (i32(0) if self.rounding == UP else root))))


class Formula(NamedTuple):
    """Measures between points by any `Metric`."""

    points: Array  # [n, d]
    formula: int
    rounding: int

    def distance(self, a: int, b: int) -> float:
        return _rounded(_unrounded(self.points, self.formula, u32(a), u32(b)), self.rounding)


class Matrix(NamedTuple):
    """Looks lengths up in a table."""

    lengths: Array  # [n * n]: flat, which saves a GPU the registers for its strides
    size: int

    def distance(self, a: int, b: int) -> float:
        return self.lengths[u64(u32(a)) * u64(u32(self.size)) + u64(u32(b))]


class Constrained(NamedTuple):
    """Measures the edges between the nodes of a `Layout`, given the distances between its stops."""

    distances: Any
    fixed: Array  # [nodes, 2]: the other ends of each node's fixed edges, or -1
    stops: int  # the stop with this number is the dummy of an open path
    doubled: int

    def distance(self, a: int, b: int) -> float:
        if self.fixed[u32(a), 0] == b or self.fixed[u32(a), 1] == b:
            return -INF32
        origin, goal = u32(a), u32(b)
        if self.doubled:
            if (a ^ b) & 1 == 0:
                return INF32
            origin, goal = (u32(a >> 1), u32(b >> 1)) if a & 1 else (u32(b >> 1), u32(a >> 1))
        return f32(0) if max(origin, goal) == self.stops else distance(self.distances, origin, goal)


def matrix_of(lengths: Tensor) -> Matrix:
    return Matrix(lengths.flatten(), len(lengths))


def distances_between(points: Tensor, metric: Metric) -> Plane | Formula:
    if metric.formula == EUCLIDEAN and points.shape[1] == 2:
        return Plane(points.flatten(), metric.rounding)
    return Formula(points, metric.formula, metric.rounding)


def narrowed(distances: Any) -> Any | None:
    """Return the same distances in float32 if it adds them up exactly, or else None."""
    if isinstance(distances, Constrained):
        inner = narrowed(distances.distances)
        return None if inner is None else distances._replace(distances=inner)
    if isinstance(distances, Matrix) and _are_small_integers(distances.lengths):
        return distances._replace(lengths=distances.lengths.float())
    if isinstance(distances, Plane) and distances.rounding:
        points = distances.points.view(-1, 2)
        points = points - points.amin(0)
        if _are_small_integers(points) and points.amax(0).norm() < LONGEST_NARROW:
            return Lattice(points.int().flatten(), distances.rounding)
    return None


def _are_small_integers(values: Tensor) -> bool:
    is_small_integer = (values.abs() <= LONGEST_NARROW) & (values == values.round())
    return bool((values.isinf() | is_small_integer).all())


def fixed_neighbours(edges: NDArray[np.int64], nodes: int) -> Tensor:
    """Return the table `Constrained.fixed`. A node's first edge is in its first column."""
    ends = np.vstack([edges, edges[:, ::-1]])
    ends = ends[ends[:, 0].argsort(kind="stable")]
    fixed = np.full((nodes, 2), -1, np.int32)
    fixed[ends[:, 0], (np.diff(ends[:, 0], prepend=-1) == 0).astype(int)] = ends[:, 1]
    return torch.from_numpy(fixed)


class EdgeEnds(NamedTuple):
    distances: Any
    ends: Array  # [n, count], or [1, count] for the same ends from every node


@device_function
def measure(job: EdgeEnds, lengths: Array, node: int, worker: int) -> None:
    """Write the lengths of the edges from `node` to its `ends`."""
    row = min(node, job.ends.shape[0] - 1)
    for k in range(lane(), job.ends.shape[1], lanes()):
        lengths[k] = distance(job.distances, node, job.ends[row, k])


@device_function
def _rounded(length: float, rounding: int) -> float:
    if rounding == NEAREST:
        return np.floor(length + 0.5)
    if rounding == UNROUNDED:
        return length
    return np.ceil(length) if rounding == UP else np.floor(length)


@routine
def _unrounded(points: Array, formula: int, a: int, b: int) -> float:
    if formula >= GEO:  # on a sphere
        north, east = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1]
        if formula == GEO:
            q1, q2, q3 = math.cos(east), math.cos(north), math.cos(points[a, 0] + points[b, 0])
            cosine = min(max(0.5 * ((1.0 + q1) * q2 - (1.0 - q1) * q3), -1.0), 1.0)
            return TSPLIB_EARTH_RADIUS * math.acos(cosine) + 1.0
        north, east = math.sin(0.5 * north), math.sin(0.5 * east)
        chord = north * north + math.cos(points[a, 0]) * math.cos(points[b, 0]) * (east * east)
        angle = 2.0 * math.asin(min(math.sqrt(chord), 1.0))
        return GEOM_RADIUS * angle + 1.0 if formula == GEOM else EARTH_RADIUS * angle
    total = 0.0
    for axis in range(points.shape[1]):
        gap = abs(points[a, axis] - points[b, axis])
        if formula == CHEBYSHEV:
            total = max(total, gap)
        else:
            total += gap if formula == MANHATTAN else times(gap, gap)
    if formula == ATT:
        return math.sqrt(total / 10.0)
    return math.sqrt(total) if formula == EUCLIDEAN else total
