"""What any criterion could gain: exact dynamic programming on small sample paths, beside EI.

python scripts/lookahead_paper/optimal_policy.py [--points 12] [--lengthscale 0.15] [--budget 5]

The first point is random. Every later choice but the last branches on each point and outcome, so
the cost is (points × nodes)^(budget - 2). Both policies are valued on the same tree.
"""

import argparse
import math

import numpy as np
import torch
from numba import njit

from torchopt.bayes.criteria.fantasies import draw_fantasies
from torchopt.runtime.seeds import generator
from torchopt.studies import Paths
from torchopt.studies.objectives.process import Process


@njit
def improvement(gain, variance):
    sd = math.sqrt(max(variance, 1e-20))
    u = gain / sd
    if u < -4.5:
        return 0.0
    return sd * (math.exp(-u * u / 2) / math.sqrt(2 * math.pi) + u * math.erfc(-u / 2**0.5) / 2)


@njit
def expected_gain(gains, covariances, left, nodes, weights, is_optimal):
    """The rise of the best value that `left` more evaluations bring. Each depth has a row."""
    gain, covariance = gains[left], covariances[left]
    greedy, largest = 0, 0.0
    for x in range(len(gain)):
        if (now := improvement(gain[x], covariance[x, x])) > largest:
            greedy, largest = x, now
    if left == 1:
        return largest
    best = 0.0
    for x in range(len(gain)):
        if covariance[x, x] > 1e-8 and (is_optimal or x == greedy):
            value = improvement(gain[x], covariance[x, x])
            slope = covariance[x] / math.sqrt(covariance[x, x])
            covariances[left - 1] = covariance - np.outer(slope, slope)
            for k in range(len(nodes)):
                rise = max(gain[x] + slope[x] * nodes[k], 0.0)
                for j in range(len(gain)):
                    gains[left - 1, j] = gain[j] + slope[j] * nodes[k] - rise
                later = expected_gain(gains, covariances, left - 1, nodes, weights, is_optimal)
                value += weights[k] * later
            best = max(best, value)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=12)
    parser.add_argument("--lengthscale", type=float, default=0.15)
    parser.add_argument("--budget", type=int, nargs="+", default=[3, 4, 5])
    parser.add_argument("--nodes", type=int, default=14, help="outcomes of each evaluation")
    options = parser.parse_args()

    size, cpu = options.points, torch.device("cpu")
    process = Process("matern52", [options.lengthscale], Paths(points=size).locations(), cpu)
    normals = torch.randn(500_000, size, dtype=torch.float64, generator=generator(0))
    paths = process.paths(torch.cat([normals, -normals]))
    maximum, prior = float(paths.amax(1).mean()), process.covariance.numpy()
    nodes, weights = (tensor.numpy() for tensor in draw_fantasies(options.nodes))

    def regret(budget, is_optimal):
        gains, covariances = np.empty((budget, size)), np.empty((budget, size, size))
        total, firsts = 0.0, range((size + 1) // 2)  # the others are their mirror images
        for first in firsts:
            for z, weight in zip(nodes, weights, strict=True):
                gains[-1] = (prior[first] - 1) * z
                covariances[-1] = prior - np.outer(prior[first], prior[first])
                gain = expected_gain(gains, covariances, budget - 1, nodes, weights, is_optimal)
                total += weight * gain * (1 if 2 * first + 1 == size else 2) / size
        return maximum - total

    for budget in options.budget:
        greedy, optimal = regret(budget, False), regret(budget, True)
        print(f"budget {budget}: EI {greedy:.4f}, optimal {optimal:.4f}, {optimal / greedy:.3f}")


if __name__ == "__main__":
    main()
