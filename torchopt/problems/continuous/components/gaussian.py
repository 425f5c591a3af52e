"""The law that one run of CMA-ES samples, and how it learns from the samples' ranks.

The rates and the negative weights are those of Hansen's tutorial (2016). The covariance is kept as
a factor and updated by products, as in Beyer and Sendhoff (2017), so nothing is decomposed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchopt.annealing.schedules import Floats
from torchopt.kernels.jit import kernel, routine
from torchopt.problems.continuous.vectors import add, dot, scale

MOST_CORRELATED = 200  # variables; above these, the factor is its diagonal
STEP_PATH, SHAPE_PATH, STEP_SIZE, RANK_ONE, RANK_MU = range(5)  # the entries of `Gaussian.rates`


def smallest_size(d: int) -> int:
    return 4 + int(3 * math.log(d))


class Gaussian(NamedTuple):
    """The law of a sample, which is `mean + factor @ z` for a standard normal z."""

    mean: Floats
    factor: Floats  # [d, d], or [d, 1] for a diagonal
    deviations: Floats  # along each axis
    least: Floats  # the deviations are kept above these
    step_path: Floats  # fading sums of the mean's steps, in units of z
    shape_path: Floats
    weights: Floats  # one a sample, by rank; those of the better half add up to 1
    rates: Floats  # of learning

    @classmethod
    def around(
        cls, mean: Floats, deviations: Floats, integers: NDArray[np.int64], size: int
    ) -> "Gaussian":
        d, is_full = int(np.count_nonzero(deviations)) or 1, len(mean) <= MOST_CORRELATED
        raw = math.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
        good, bad = raw[: size // 2], raw[size // 2 :]
        mass = good.sum() ** 2 / (good @ good)  # the effective number of parents
        # A diagonal can be learnt faster. So can a valley, which is all that a small run is for.
        speed_up = (d + 2) / 3 if not is_full else 1 + 6 / max(d, 10) * (size <= smallest_size(d))
        one = 2 * speed_up / ((d + 1.3) ** 2 + mass)
        mu = min(1 - one, 2 * speed_up * (mass - 1.75 + 1 / mass) / ((d + 2) ** 2 + mass))
        negative = min(1 + one / mu, (1 - one - mu) / (d * mu))
        weights = np.concatenate([good / good.sum(), bad * negative / -bad.sum()])
        step, shape = (mass + 2) / (d + mass + 3), (4 + mass / d) / (d + 4 + 2 * mass / d)
        damping = 1 + step + 2 * max(0.0, math.sqrt((mass - 1) / (d + 1)) - 1)
        rates = np.array([step, shape, step / damping, one, mu])
        # A deviation far below 1 would never again reach the next integer (Hansen, 2011).
        least = np.zeros(len(mean))
        least[integers] = min(mass / d, 0.2)
        factor = np.diag(deviations) if is_full else deviations[:, None].copy()
        step_path, shape_path = np.zeros((2, len(mean)))
        return cls(mean, factor, deviations, least, step_path, shape_path, weights, rates)


@routine
def _shape(factor: Floats, normal: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = factor[i, 0] * normal[i] if factor.shape[1] == 1 else dot(factor[i], normal)


@kernel
def sample(
    law: Gaussian, normals: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats, Floats]:
    """Turn `normals` into samples. Return their offsets, points and distances outside the box.

    The entries of `normals` on fixed axes are set to 0.
    """
    offsets, points = np.empty(normals.shape), np.empty(normals.shape)
    outside = np.zeros(len(normals))
    for row in range(len(normals)):
        for i in range(len(low)):
            normals[row, i] *= law.deviations[i] > 0
        _shape(law.factor, normals[row], offsets[row])
        for i in range(len(low)):
            point = law.mean[i] + offsets[row, i]
            points[row, i] = min(max(low[i], np.rint(point) if law.least[i] else point), high[i])
            excess = max(low[i] - point, point - high[i]) - 0.5 * (law.least[i] > 0)
            if excess > 0 and law.deviations[i]:
                outside[row] += (excess / law.deviations[i]) ** 2 / len(low)
    return offsets, points, outside


@kernel
def update(
    law: Gaussian, normals: Floats, offsets: Floats, order: NDArray[np.int64], allowed: int, d: int
) -> None:
    """Update the Gaussian from the samples' ranking, of which the first `allowed` are finite."""
    one, mu = law.rates[RANK_ONE], law.rates[RANK_MU]
    factor, weights, half = law.factor, law.weights.copy(), len(order) // 2
    parents, total = min(half, allowed), 0.0
    for rank in range(half):
        weights[rank] *= rank < parents
        total += weights[rank]
    scale(weights[:half], 1 / total)
    mass, drift = 1 / dot(weights[:half], weights[:half]), np.zeros(len(factor))
    for rank in range(parents):
        add(drift, weights[rank], normals[order[rank]])
        add(law.mean, weights[rank], offsets[order[rank]])
    growth = _extend_paths(law, drift, mass, d)

    _shape(factor, law.shape_path, drift)
    kept = 1 - one / 2
    for rank in range(len(order)):
        kept -= mu / 2 * weights[rank]
    scale(factor.reshape(-1), kept)
    _stretch(factor, one / 2, drift, law.shape_path)
    for rank in range(len(order)):
        normal, weight = normals[order[rank]], mu / 2 * weights[rank]
        if weight:
            weight *= 1.0 if weight > 0 else d / dot(normal, normal)
            _stretch(factor, weight, offsets[order[rank]], normal)
    for i in range(len(factor)):
        deviation = math.sqrt(dot(factor[i], factor[i]))
        if deviation:
            law.deviations[i] = max(growth * deviation, law.least[i])
            scale(factor[i], law.deviations[i] / deviation)


@routine
def _extend_paths(law: Gaussian, drift: Floats, mass: float, d: int) -> float:
    """Add the mean's step to both evolution paths, and return the factor on the step size."""
    step_rate, shape_rate = law.rates[STEP_PATH], law.rates[SHAPE_PATH]
    scale(law.step_path, 1 - step_rate)
    add(law.step_path, math.sqrt(step_rate * (2 - step_rate) * mass), drift)
    length = math.sqrt(dot(law.step_path, law.step_path) / (d - 0.5 + 0.14 / d))
    scale(law.shape_path, 1 - shape_rate)
    if length < 1.4 + 2 / (d + 1):
        add(law.shape_path, math.sqrt(shape_rate * (2 - shape_rate) * mass), drift)
    # A path longer than chance would make it means that the steps are too short.
    return math.exp(min(law.rates[STEP_SIZE] * (length - 1), 1.0))


@routine
def _stretch(factor: Floats, weight: float, offset: Floats, normal: Floats) -> None:
    for i in range(len(factor)):
        if factor.shape[1] == 1:
            factor[i, 0] += weight * offset[i] * normal[i]
        else:
            add(factor[i], weight * offset[i], normal)
