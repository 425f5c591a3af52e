"""Look for an allowed point while the function has been infinite everywhere."""

import numpy as np

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.objective import Objective


def near_landmarks(objective: Objective) -> Floats:
    """Return random points, some sorted, and most near the centre, a corner or the origin.

    An allowed region too small to hit by chance usually holds the centre, a corner or the origin,
    as a ball or a simplex does, or asks for variables in order.
    """
    random, low, width = objective.random, objective.low, objective.width
    count = min(max(objective.meter.batch, 16), objective.meter.most_rows)
    shares = random.random((count, objective.size))
    shares[0::8].sort()
    shares[1::8] = 1 - np.sort(shares[1::8])
    landmarks = np.stack([low + width / 2, low, objective.high, objective.snapped(0 * low)])
    anchors = random.choice(landmarks, count)
    scales = np.minimum(10 ** random.uniform(-3, 2, (count, 1)), 1.0)
    return objective.snapped(anchors + scales * (low + shares * width - anchors))
