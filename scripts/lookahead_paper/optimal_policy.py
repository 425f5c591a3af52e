"""What any criterion could gain: exact dynamic programming on small sample paths, beside EI.

python scripts/lookahead_paper/optimal_policy.py [--points 10] [--lengthscale 0.15] [--budget 5]

The first point is random. Every later choice but the last branches on each point and outcome, so
the cost is (points × nodes)^(budget - 1). Both policies are valued on the same tree.
"""

import argparse

import torch

from torchopt.bayes.acquisitions.normal import expected_improvement
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.runtime.seeds import generator
from torchopt.studies import Paths
from torchopt.studies.objectives.process import Process


def without(x, covariance):
    """Return the other points, their slopes on the outcome at x, and their covariance after it."""
    others = torch.arange(len(covariance)) != x
    slope = covariance[x, others] / covariance[x, x].sqrt()
    return others, slope, covariance[others][:, others] - slope.outer(slope)


def expected_rise(gain, covariance, left, fantasies):
    """Return what `left` evaluations add to the best value [2, ...], under EI and at the most.

    `gain` [..., m] is the mean less the best value at each point not yet seen.
    """
    sd, (nodes, weights) = covariance.diagonal().sqrt(), fantasies
    now = expected_improvement(gain, sd)
    if left == 1:
        return now.amax(-1).expand(2, *now.shape[:-1])
    later = []
    for x in range(len(sd)):
        others, slope, after = without(x, covariance)
        rise = (gain[..., x, None] + sd[x] * nodes).relu()
        gains = gain[..., None, others] + nodes[:, None] * slope - rise[..., None]
        later.append(expected_rise(gains, after, left - 1, fantasies) @ weights)
    greedy, optimal = now + torch.stack(later, -1)
    return torch.stack([greedy.gather(-1, now.argmax(-1, True))[..., 0], optimal.amax(-1)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=10)
    parser.add_argument("--lengthscale", type=float, default=0.15)
    parser.add_argument("--budget", type=int, nargs="+", default=[3, 4, 5])
    parser.add_argument("--nodes", type=int, default=12, help="outcomes of each evaluation")
    options = parser.parse_args()

    size, fantasies = options.points, draw_fantasies(options.nodes)
    points = Paths(points=size).locations()
    process = Process("matern52", [options.lengthscale], points, points.device)
    normals = torch.randn(1_000_000, size, dtype=torch.float64, generator=generator(0))
    paths = process.paths(normals)
    maximum = (paths.amax(1) - paths.amin(1)).mean() / 2  # by symmetry, with less variance

    for budget in options.budget:
        rises = []
        for first in range((size + 1) // 2):  # the others are their mirror images
            _, slope, after = without(first, process.covariance)
            gain = fantasies.nodes[:, None] * (slope - 1)
            rise = expected_rise(gain, after, budget - 1, fantasies) @ fantasies.weights
            rises += [rise] * (1 if 2 * first + 1 == size else 2)
        greedy, optimal = (maximum - torch.stack(rises).mean(0)).tolist()
        print(f"budget {budget}: EI {greedy:.4f}, optimal {optimal:.4f}, {optimal / greedy:.3f}")


if __name__ == "__main__":
    main()
