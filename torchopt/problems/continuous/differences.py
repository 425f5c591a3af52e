"""The points of finite differences that stay within the box."""

import math

import numpy as np
from numpy.typing import NDArray

from torchopt.annealing.schedules import Floats
from torchopt.kernels.jit import kernel


@kernel
def stencils(
    points: Floats,
    axes: NDArray[np.int64],
    low: Floats,
    high: Floats,
    precision: float,
    sides: int,
    way: float,
) -> tuple[Floats, Floats]:
    """Return the points to evaluate, and the distances `[rows, axes]` that their differences span.

    The points are `[rows, 1 + sides * axes, d]`: each given one, then one ahead on each axis, then
    one behind. With one side, the step has the sign of `way`, unless it would meet a bound.
    """
    probes = np.empty((len(points), 1 + sides * len(axes), len(low)))
    spans = np.empty((len(points), len(axes)))
    for row in range(len(points)):
        for probe in range(probes.shape[1]):
            for i in range(len(low)):
                probes[row, probe, i] = points[row, i]
        for k, i in enumerate(axes):
            here, width = points[row, i], high[i] - low[i]
            size = math.sqrt(precision) * min(abs(here) + 0.01 * width, width)
            size = way * max(size, 4 * precision * abs(here))
            ahead = min(max(here + size, low[i]), high[i])
            behind = min(max(here - size, low[i]), high[i])
            if sides == 2:
                probes[row, 1 + len(axes) + k, i] = behind
            else:
                ahead, behind = ahead if low[i] < ahead < high[i] else behind, here
            probes[row, 1 + k, i], spans[row, k] = ahead, ahead - behind
    return probes, spans
