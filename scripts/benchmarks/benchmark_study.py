"""How fast a study runs.

python scripts/benchmarks/benchmark_study.py [--device cuda] [--only PART...]
"""

import argparse
import math
import statistics
import time

import torch

from torchopt import BayesOptimizer
from torchopt.bayes.acquisitions.normal import expected_improvement
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.runtime.ranks import join_ranks, under_torchrun
from torchopt.studies import Criterion, Function, Paths, Study, run_study

GRID = Paths("matern52", 1, 256, 0.05)
TWO_STEP = Criterion("two_step_ei", last_step_ei=False)
TARGETS = {"cpu": 1000, "cuda": 250_000}


def dense_two_step(step):
    """Score every fantasy at every pair of points in one float32 expression, as a yardstick."""
    nodes, weights = (tensor.float() for tensor in draw_fantasies(32, device=step.mean.device))
    slope = step.covariance() / step.sd[..., None]
    sd = (step.variance[:, None] - slope**2).clamp_min(1e-20).sqrt().float()
    gain, slope = step.gain.float(), slope.float()
    lift = (gain[..., None] + step.sd.float()[..., None] * nodes).relu()
    after = gain[:, None, None] + slope[:, :, None] * nodes[:, None] - lift[..., None]
    return step.log_ei.exp() + expected_improvement(after, sd[:, :, None]).amax(-1) @ weights


def seconds(settings, replicates, device, **options):
    """Time a whole study without its files, once its kernels are loaded."""
    options |= {"device": device, "distributed": under_torchrun(), "progress": False}
    run_study(Study(replicates=2, **settings), **options)
    start = time.perf_counter()
    run_study(Study(replicates=replicates, **settings), **options)
    return time.perf_counter() - start


def rate(criterion, paths, replicates, device, budget=10, **options):
    """Return the decisions a second, with the paths, the updates and the measures included."""
    replicates = max(1, round(replicates))
    settings = {"criteria": [criterion], "budget": budget, "paths": paths}
    return replicates * (budget - 1) / seconds(settings, replicates, device, **options)


def decisions(device, scale):
    ours = rate(TWO_STEP, GRID, 1024 * scale, device)
    yield f"two-step EI, 256 points, 32 fantasies: {ours:,.0f}/s (target {TARGETS[device.type]:,})"


def yardstick(device, scale):
    dense = rate(
        dense_two_step, GRID, 32 * scale, device, chunk_size=1 if device.type == "cpu" else 128
    )
    yield f"the same as a dense tensor expression: {dense:,.0f}/s"


def others(device, scale):
    for name, criterion, paths, replicates in [
        ("EI, 256 points", "ei", GRID, 8192),
        ("look-ahead, 256 points", "lookahead", GRID, 1024),
        ("two-step EI, 1,024 points in 6-D", TWO_STEP, Paths("matern52", 6, 1024, 0.8), 24),
        ("three-step EI, 32 points", Criterion("three_step_ei"), Paths(points=32), 32),
        ("IAGO, 256 points, 256 paths", "iago", GRID, 16),
    ]:
        yield f"{name}: {rate(criterion, paths, replicates * scale, device):,.0f}/s"


def refitting(device, scale):
    settings = {"criteria": ["two_step_ei"], "budget": 15, "function": Function("branin")}
    one, many = (seconds(settings, replicates, device) for replicates in (1, 256))
    yield (
        f"Branin, refitted, 15 evaluations: one replicate {one:.2f} s, 256 of them {many:.1f} s, "
        f"{many / one:.0f} times as long (target on an H100: 10 at most)"
    )


def choice(device, scale):
    def waves(**point):
        return sum(math.sin(5 * x) for x in point.values())

    optimizer = BayesOptimizer(dict.fromkeys("abcdef", (0, 1)), budget=60, seed=0, device=device)
    optimizer.run(waves, 11, progress=False)
    times = []
    for _ in range(10 if scale else 1):
        started = time.perf_counter()
        optimizer.run(waves, 1, progress=False)
        times.append(time.perf_counter() - started)
    yield f"one look-ahead ask in 6-D, its fit included: {statistics.median(times):.3f} s"


PARTS = {part.__name__: part for part in (decisions, yardstick, others, refitting, choice)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, help="of the replicates: 1, or 200 on a GPU")
    options = parser.parse_args()
    ranks = join_ranks(under_torchrun(), options.device)
    heading = f"{ranks.size} x {ranks.device.type}, {torch.get_num_threads()} threads"
    usual = 200 if ranks.device.type == "cuda" else 1
    scale = usual if options.scale is None else options.scale
    for line in [
        heading,
        *(line for part in options.only for line in PARTS[part](ranks.device, scale)),
    ]:
        if ranks.leads:
            print(line)


if __name__ == "__main__":
    main()
