"""Max-cut, QUBO and QAP by default settings, beside openjij, dwave-samplers, MQLib and SciPy.

    python scripts/benchmarks/benchmark_quadratic.py --data DIR [--parts rate ...] [--only G22]

The peers use one core, and their budgets are in CPU time, so they may run on a busy machine:
`--parts peers --cache FILE` makes their long runs ahead of the rest.
"""

import argparse
import csv
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median
from tempfile import NamedTemporaryFile
from typing import Any

import numba
import numpy as np
import torch
from scipy import optimize, sparse

import torchopt as to
from torchopt.formats.qaplib import read_sln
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
                warm_up(args, kind.read(path))
            yield kind.read(path), int(row["best_known"])


def warm_up(args: argparse.Namespace, problem: Any) -> None:
    for options in ({"seconds": 0.02}, {"steps": 100, "chains": 32}):
        strategy = "recombination" if "chains" in options and is_sparse(problem) else None
        to.anneal(problem, strategy=strategy, device=args.device, progress=False, **options)


def is_sparse(problem: Any) -> bool:
    return isinstance(problem, to.MaxCut | to.Ising)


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


@numba.njit
def swap_anneal(pairs: Any, count: int, steps: int, hot: float, cold: float, seed: int) -> Any:
    """The usual annealer for the best `count` bits, under a symmetric matrix with no diagonal."""
    np.random.seed(seed)  # noqa: NPY002
    order = np.random.permutation(len(pairs))  # noqa: NPY002
    fields, temperature = pairs[order[:count]].sum(0), hot
    factor, best, chosen = (cold / hot) ** (1 / steps), 0, order[:count].copy()
    energy = 0
    for _ in range(steps):
        a, b, uniform = np.random.random(), np.random.random(), np.random.random()  # noqa: NPY002
        i, j = int(a * count), count + int(b * (len(pairs) - count))
        out, new = order[i], order[j]
        change = fields[new] - fields[out] - pairs[out, new]
        if change < 20 * temperature and uniform < np.exp(-change / temperature):
            order[i], order[j], energy = new, out, energy + change
            for k in range(len(pairs)):
                fields[k] += pairs[new, k] - pairs[out, k]
            if energy < best:
                best, chosen[:] = energy, order[:count]
        temperature *= factor
    return chosen


def swap_search(pairs: Any, count: int, anneals: int, seed: int) -> tuple[int, Any]:
    """The best of so many anneals in one second of CPU time, and its bits."""
    settings = 220.0, 90.0  # found by trial, for these weights
    swap_anneal(pairs, count, 1, *settings, 0)
    started = time.process_time()
    swap_anneal(pairs, count, 10**6, *settings, 0)
    steps = int(10**6 / (time.process_time() - started) / anneals)
    found = [
        swap_anneal(pairs, count, steps, *settings, anneals * seed + k) for k in range(anneals)
    ]
    return min(((pairs[np.ix_(c, c)].sum() // 2, c) for c in found), key=lambda pair: pair[0])


def mqlib_value(args: argparse.Namespace, Q: Any, seed: int) -> float:
    """In one second. MQLib maximises, and counts an entry off the diagonal twice."""
    entries = sparse.triu((Q + Q.T) / -2)
    with NamedTemporaryFile("w") as file:
        lines = np.column_stack([entries.row + 1, entries.col + 1, entries.data])
        np.savetxt(file.name, lines, "%.17g", header=f"{len(Q)} {len(lines)}", comments="")
        options = ["-fQ", file.name, "-h", "PALUBECKIS2004bMST2", "-r", "1", "-s", str(seed), "-nv"]
        output = subprocess.run([args.mqlib, *options], capture_output=True, text=True, check=True)
    return -float(output.stdout.split(",")[3])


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
        for peer in args.peers:
            peer_cuts(args, peer, problem)
    for problem, _ in instances(args, "qaplib"):
        faq_costs(args, problem)


def rate(args: argparse.Namespace) -> None:
    """On one core, or on the GPU; over a whole default cooling, set-up included."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    heading("Updates a second", "torchopt", *args.peers)
    for problem, _ in instances(args, "gset"):
        results = runs(args, problem, seconds=args.seconds, strategy="independent")
        ours = median(result.steps * result.chains / result.seconds for result in results)
        theirs = [peer_rate(peer, problem) for peer in args.peers]
        show(problem.name, *(f"{figure:.2g}" for figure in (ours, *theirs)))
    torch.set_num_threads(threads)


def cuts(args: argparse.Namespace) -> None:
    heading(
        "Mean cut",
        "Best known",
        f"torchopt, {args.seconds:g} s",
        *(f"{peer}, 10 s" for peer in args.peers),
    )
    for problem, best in instances(args, "gset"):
        ours = mean(result.value for result in runs(args, problem, seconds=args.seconds))
        theirs = [np.mean(peer_cuts(args, peer, problem), axis=0) for peer in args.peers]
        show(problem.name, best, f"{ours:.1f}", *(f"{c:.1f} ({s:.1f} s)" for c, s in theirs))


def qubo(args: argparse.Namespace) -> None:
    heading("QUBO", "Best known", "Found with seconds=1", "Median seconds with target= alone")
    for problem, best in instances(args, "qubo"):
        found = sum(result.value <= best for result in runs(args, problem, seconds=1, target=best))
        show(problem.name, best, f"{found} of {args.seeds}", time_to(args, problem, best))


def random_qubo(seed: int) -> tuple[Any, float]:
    """Draw a QUBO of 50 to 1,000 bits, and return it with the size of a typical bit's field."""
    rng = np.random.default_rng(seed)
    size = round(50 * 20 ** rng.random())
    weights = [rng.integers(-50, 51, (size, size)), rng.normal(size=(size, size))]
    weights += [rng.choice([-1, 1], (size, size)), rng.standard_t(3, (size, size))]
    density = max(rng.choice([0.005, 0.02, 0.1, 0.5, 1.0]), 4 / size)
    Q = np.triu(weights[rng.integers(4)] * (rng.random((size, size)) < density), 1)
    field = float(np.sqrt((Q**2).sum() / size))
    diagonals = [0 * Q[0], Q[0], abs(Q[0]), -(Q + Q.T).sum(1) / 2]  # the last is a spin glass's
    Q = Q + np.diag(diagonals[rng.integers(4)])
    if rng.random() < 0.3:  # forbid one bit, or two together
        Q[tuple(np.sort(rng.choice([1, 2], 2)))] = round(field * 10 ** rng.uniform(2, 6))
    return Q, field


def schedules(args: argparse.Namespace) -> None:
    """Compare the default with the best of eight hand-set schedules, in the same time."""
    heading("Gap to the best schedule", "Mean", "Worst", "Over 0.1%", "Ahead")
    for name, seeds in (("Even seeds", range(0, 100, 2)), ("Odd seeds", range(1, 100, 2))):
        gaps = []
        for Q, field in map(random_qubo, seeds):
            by_hand = [
                shape(hot * field, cold * field)
                for shape, cold in ((to.schedules.Geometric, 0.05), (to.schedules.Linear, 0.01))
                for hot in (0.2, 0.4, 0.8, 1.6)
            ]
            warm_up(args, problem := to.QUBO(Q))
            default, *others = (
                mean(r.value for r in runs(args, problem, seconds=args.seconds, schedule=schedule))
                for schedule in (None, *by_hand)
            )
            gaps.append((default - min(others)) / abs(min(others)))
        counts = sum(gap > 1e-3 for gap in gaps), sum(gap < -1e-9 for gap in gaps)
        show(name, f"{mean(gaps):+.4%}", f"{max(gaps):+.3%}", *counts)


def lattices(args: argparse.Namespace) -> None:
    """Gaussian weights on a periodic cube, beside one plain geometric cooling a thread."""
    heading("Mean energy", f"Default, {args.seconds:g} s", "Plain annealing, 10 s")
    for side in (16, 20):
        sites = np.arange(side**3).reshape(side, side, side)
        ends = np.tile(sites.ravel(), 3), np.ravel([np.roll(sites, 1, axis) for axis in range(3)])
        weights = np.random.default_rng(0).normal(size=3 * side**3)
        warm_up(args, problem := to.Ising(sparse.coo_array((weights, ends))))
        plain = {"seconds": 10, "chains": torch.get_num_threads(), "schedule": "geometric"}
        found = runs(args, problem, seconds=args.seconds), runs(args, problem, **plain)
        show(f"{side}³ spins", *(f"{mean(r.value for r in results):.1f}" for results in found))


def penalties(args: argparse.Namespace) -> None:
    """In one second on one core: the gap to a swap annealer, or to the known optimum."""
    threads, seeds = torch.get_num_threads(), range(args.seeds)
    torch.set_num_threads(1)

    def compare(name: str, Q: Any, constant: int, best: float) -> None:
        warm_up(args, to.QUBO(Q))
        found = [[result.value for result in runs(args, to.QUBO(Q), seconds=1)]]
        found += [[mqlib_value(args, Q, seed) for seed in seeds]] if args.mqlib else []
        show(name, *(f"{(mean(values) + constant - best) / abs(best):+.2%}" for values in found))

    heading("Mean gap", "torchopt", *["MQLib's MST2"] * bool(args.mqlib))
    upper = np.triu(np.random.default_rng(1).integers(-100, 101, (1000, 1000)), 1)
    pairs = (upper + upper.T).astype(np.int32)
    searches = [[swap_search(pairs, 100, anneals, seed) for seed in seeds] for anneals in (1, 8)]
    swapped = min(mean(float(value) for value, _ in found) for found in searches)
    least = -np.delete(pairs[chosen := searches[1][0][1]].sum(0), chosen).min()
    squares = 1 - 200 * np.eye(1000, dtype=int)
    for factor in (1, 4, 20):  # times the least at which a 101st bit does not pay
        weight = factor * least
        compare(
            f"100 of 1,000, penalty {factor}", upper + weight * squares, weight * 100**2, swapped
        )

    layout, eye = to.QAP.read(args.data / "qaplib" / "nug30.dat"), np.eye(30, dtype=int)
    places, best = read_sln(args.data / "qaplib" / "nug30.sln")
    dearest = (layout.flows * layout.distances[places][:, places]).sum(1).max()
    squares = np.kron(eye, eye | 1) + np.kron(eye | 1, eye) - 4 * np.eye(900, dtype=int)
    for factor in (4, 20):  # times the dearest facility's cost, which is itself too little
        Q = np.kron(layout.flows, layout.distances) + factor * dearest * squares
        compare(f"nug30, penalty {factor}", Q, 60 * factor * dearest, best)
    torch.set_num_threads(threads)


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
    heading("Graph", "Best known", "Median seconds with target= alone")
    for problem, best in instances(args, "gset"):
        if args.only or problem.name in ("G22", "G55", "G81"):
            show(problem.name, best, time_to(args, problem, best))


def time_to(args: argparse.Namespace, problem: Any, best: int) -> str:
    results = runs(args, problem, target=best)
    return f"{median(r.seconds if r.stop_reason == 'target' else np.inf for r in results):.2g}"


def main() -> None:
    parts = {
        part.__name__: part
        for part in (rate, cuts, lattices, penalties, qubo, qap, targets, schedules, peers)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="holds gset/, qubo/ and qaplib/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:6])
    parser.add_argument("--only", nargs="+", metavar="NAME", help="instances")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="for rates, cuts, lattices and schedules"
    )
    parser.add_argument("--peers", nargs="*", choices=ANNEALERS, default=ANNEALERS)
    parser.add_argument("--mqlib", help="the path of MQLib's program")
    parser.add_argument("--peer-seeds", type=int, help="by default, as many")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' long runs")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()
