"""Max-cut, QUBO and QAP at their default settings, beside openjij, dwave-samplers and SciPy.

    python scripts/benchmarks/benchmark_quadratic.py --data DIR [--parts rate ...] [--only G22]

The peers use one core, and their budgets are in CPU time, so they may run on a busy machine:
`--parts peers --cache FILE` makes their long runs ahead of the rest.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import torch
from scipy import optimize, sparse

import torchopt as to
from torchopt.runtime.files import atomic_path

FAMILIES = {"gset": (to.MaxCut, "txt"), "qubo": (to.QUBO, "sparse"), "qaplib": (to.QAP, "dat")}
ANNEALERS = ("openjij", "dwave-samplers")
PEER_CUT_SECONDS = 10.0
QAP_SECONDS = 5.0


def instances(args: argparse.Namespace, family: str) -> Iterator[tuple[Any, int]]:
    """Each problem with its best known value, its kernels loaded."""
    kind, suffix = FAMILIES[family]
    for row in csv.DictReader((args.data / family / "best_known.csv").read_text().splitlines()):
        if not args.only or row["name"] in args.only:
            path = args.data / family / f"{row['name']}.{suffix}"
            if args.parts != ["peers"]:
                to.anneal(kind.read(path), seconds=0.02, device=args.device, progress=False)
            yield kind.read(path), int(row["best_known"])


def runs(args: argparse.Namespace, problem: Any, **options: Any) -> list[to.Result]:
    return [
        to.anneal(problem, seed=seed, device=args.device, progress=False, **options)
        for seed in range(args.seeds)
    ]


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))


# The peers


def peer_anneal(peer: str, problem: Any, sweeps: int, seed: int) -> tuple[int, float]:
    """The cut of one read, and its CPU seconds."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler
    from openjij import SASampler

    edges = sparse.coo_array(problem.matrix, dtype=np.float64)
    model = dimod.BQM.from_numpy_vectors(
        np.zeros(problem.size), (edges.row, edges.col, edges.data), 0.0, "SPIN"
    )
    sampler = SASampler() if peer == "openjij" else SimulatedAnnealingSampler()
    started = time.process_time()
    found = sampler.sample(model, num_reads=1, num_sweeps=sweeps, seed=seed + 1)
    return round((edges.data.sum() - found.first.energy) / 2), time.process_time() - started


def peer_rate(peer: str, problem: Any) -> float:
    """Updates a second, leaving out the peer's set-up."""
    few, many = 10, 10 + 20_000_000 // problem.size
    short, long = (min(peer_anneal(peer, problem, n, 0)[1] for _ in range(2)) for n in (few, many))
    return (many - few) * problem.size / (long - short)


def peer_long_run(peer: str, problem: Any, seed: int) -> tuple[int, float]:
    """Their budget is in sweeps, so a run that ends early is made again, longer."""
    sweeps, seconds = peer_rate(peer, problem) / problem.size, 1.0
    while seconds < 0.95 * PEER_CUT_SECONDS:
        sweeps *= 1.03 * PEER_CUT_SECONDS / seconds
        cut, seconds = peer_anneal(peer, problem, int(sweeps), seed)
    return cut, seconds


def peer_cuts(args: argparse.Namespace, peer: str, problem: Any) -> list[tuple[int, float]]:
    return [
        cached(args, f"{peer} {problem.name} {seed}", peer_long_run, peer, problem, seed)
        for seed in range(args.peer_seeds or args.seeds)
    ]


def faq_with_restarts(problem: Any, seed: int) -> int:
    options = {"P0": "randomized", "rng": np.random.default_rng(seed)}
    matrices = problem.flows.astype(np.float64), problem.distances.astype(np.float64)
    costs, end = [], time.thread_time() + QAP_SECONDS
    while time.thread_time() < end:
        costs.append(optimize.quadratic_assignment(*matrices, options=options).fun)
    return round(min(costs))


def faq_costs(args: argparse.Namespace, problem: Any) -> list[int]:
    return [
        cached(args, f"faq {problem.name} {seed}", faq_with_restarts, problem, seed)
        for seed in range(args.peer_seeds or args.seeds)
    ]


def cached(args: argparse.Namespace, key: str, measure: Callable[..., Any], *given: Any) -> Any:
    if args.cache is None:
        return measure(*given)
    known = json.loads(args.cache.read_text()) if args.cache.exists() else {}
    if key not in known:
        known[key] = measure(*given)
        with atomic_path(args.cache) as path:
            path.write_text(json.dumps(known, indent=0))
    return known[key]


# The parts


def peers(args: argparse.Namespace) -> None:
    for problem, _ in instances(args, "gset"):
        for peer in ANNEALERS:
            peer_cuts(args, peer, problem)
    for problem, _ in instances(args, "qaplib"):
        faq_costs(args, problem)


def rate(args: argparse.Namespace) -> None:
    """On one core, or on the GPU; over a whole default cooling, set-up included."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    heading("Updates a second", "torchopt", *ANNEALERS, "Over the faster")
    for problem, _ in instances(args, "gset"):
        results = runs(args, problem, seconds=0.3 if args.device == "cpu" else 2.0)
        ours = median(result.steps * result.chains / result.seconds for result in results)
        theirs = [peer_rate(peer, problem) for peer in ANNEALERS]
        show(problem.name, *(f"{r:.2g}" for r in (ours, *theirs)), f"{ours / max(theirs):.1f}")
    torch.set_num_threads(threads)


def cuts(args: argparse.Namespace) -> None:
    heading("Mean cut", "Best known", "torchopt, 1 s", *(f"{peer}, 10 s" for peer in ANNEALERS))
    for problem, best in instances(args, "gset"):
        ours = mean(result.value for result in runs(args, problem, seconds=1))
        theirs = [np.mean(peer_cuts(args, peer, problem), axis=0) for peer in ANNEALERS]
        show(problem.name, best, f"{ours:.1f}", *(f"{c:.1f} ({s:.1f} s)" for c, s in theirs))


def qubo(args: argparse.Namespace) -> None:
    heading("QUBO", "Best known", "Found with seconds=1", "Median seconds with target= alone")
    for problem, best in instances(args, "qubo"):
        found = sum(result.value <= best for result in runs(args, problem, seconds=1, target=best))
        show(problem.name, best, f"{found} of {args.seeds}", time_to(args, problem, best))


def qap(args: argparse.Namespace) -> None:
    heading("Mean gap, 5 s", "n", "torchopt", "Best known found", "SciPy FAQ")
    gaps = []
    for problem, best in instances(args, "qaplib"):
        costs = [result.value for result in runs(args, problem, seconds=QAP_SECONDS, target=best)]
        gaps.append([mean(found) / best - 1 for found in (costs, faq_costs(args, problem))])
        hits = f"{sum(cost <= best for cost in costs)} of {args.seeds}"
        show(problem.name, problem.size, f"{gaps[-1][0]:.3%}", hits, f"{gaps[-1][1]:.3%}")
    ours, theirs = np.mean(gaps, axis=0)
    show("Mean", "", f"{ours:.3%}", "", f"{theirs:.3%}")


def targets(args: argparse.Namespace) -> None:
    """Meant for a GPU."""
    heading("Graph", "Best known", "Median seconds with target= alone")
    for problem, best in instances(args, "gset"):
        if args.only or problem.name in ("G22", "G55"):
            show(problem.name, best, time_to(args, problem, best))


def time_to(args: argparse.Namespace, problem: Any, best: int) -> str:
    results = runs(args, problem, target=best)
    return f"{median(r.seconds if r.stop_reason == 'target' else np.inf for r in results):.2g}"


def main() -> None:
    parts = {part.__name__: part for part in (rate, cuts, qubo, qap, targets, peers)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="holds gset/, qubo/ and qaplib/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:4])
    parser.add_argument("--only", nargs="+", metavar="NAME", help="instances")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer-seeds", type=int, help="by default, as many")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' long runs")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()
