"""Continuous problems beside modcma's BIPOP-CMA-ES and SciPy's optimisers, on one thread.

    python scripts/benchmarks/benchmark_continuous.py [PART ...] [--seeds N] [--device cuda]

Both sides get the same function, and stop at the same target. A peer that finishes early starts
again. `--seeds` sets the number of runs, or of instances of each BBOB function.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch
from scipy import optimize
from scipy.stats import special_ortho_group

import torchopt as to

VALLEYS = (6, 8, 9, 10, 11, 12, 13, 14)
FIRST_INSTANCE = 11  # the earlier ones were used in tuning


@dataclass
class Outcome:
    solved: bool
    evaluations: int
    seconds: float


def run_torchopt(problem: Any, seconds: float, target: float, seed: int, device: str) -> Outcome:
    started = time.perf_counter()
    result = to.anneal(problem, seconds=seconds, target=target, seed=seed, device=device)
    return Outcome(
        result.stop_reason == "target", result.evaluations, time.perf_counter() - started
    )


def run_scipy(solve: Callable[[Any], Any], f: Any, seconds: float, target: float) -> Outcome:
    """Restart `solve` until the end. `f` gives a value, or a value and its gradient."""
    outcome, started = Outcome(False, 0, 0.0), time.perf_counter()

    def watched(x: np.ndarray) -> Any:
        given = f(x)
        outcome.solved = (given[0] if isinstance(given, tuple) else given) <= target
        outcome.evaluations, outcome.seconds = (
            outcome.evaluations + 1,
            time.perf_counter() - started,
        )
        if outcome.solved or outcome.seconds > seconds:
            raise TimeoutError
        return given

    with suppress(TimeoutError):
        while True:
            solve(watched)
    return outcome


def with_gradient(f: Any) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    def both(x: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(x[None], requires_grad=True)
        value = f(point)[0]
        return value.item(), torch.autograd.grad(value, point)[0][0].numpy()

    return both


def table(title: str, outcomes: dict[str, list[Outcome]]) -> None:
    print(f"\n| {title} | Solved | Median seconds | Median evaluations |\n|---|---|---|---|")
    for name, runs in outcomes.items():
        seconds, evaluations = (
            median(getattr(run, key) for run in runs) for key in ("seconds", "evaluations")
        )
        solved = f"{sum(run.solved for run in runs)} of {len(runs)}"
        print(f"| {name} | {solved} | {seconds:.3g} | {evaluations:,.0f} |", flush=True)


def bbob_pair(function: int, instance: int, d: int, seconds: float) -> tuple[Outcome, Outcome]:
    import ioh
    from modcma import c_maes

    f = ioh.get_problem(function, instance, d)
    target = f.optimum.y + 1e-8
    problem = to.Continuous(lambda x: np.array(f(x.numpy().tolist())), [(-5, 5)] * d)
    ours = run_torchopt(problem, seconds, target, instance, "cpu")

    f.reset()
    c_maes.utils.set_seed(instance)
    modules, ends = c_maes.parameters.Modules(), np.full(d, 5.0)
    modules.restart_strategy = c_maes.options.RestartStrategy.BIPOP
    settings = c_maes.Settings(d, modules, target, budget=10**8, sigma0=2.0, lb=-ends, ub=ends)
    started, search = time.perf_counter(), c_maes.ModularCMAES(settings)
    while search.step(f) and time.perf_counter() < started + seconds:
        pass
    solved = f.state.current_best.y <= target
    return ours, Outcome(solved, f.state.evaluations, time.perf_counter() - started)


def bbob(d: int, seconds: float, instances: int) -> None:
    chosen = range(FIRST_INSTANCE, FIRST_INSTANCE + instances)
    runs = {k: [bbob_pair(k, instance, d, seconds) for instance in chosen] for k in range(1, 25)}
    title = f"BBOB in {d}-D, {24 * instances} runs, to 1e-8"
    print(f"\n| {title} | In {seconds:g} s | Within 10,000 evaluations | Functions with a miss |")
    print("|---|---|---|---|")
    for side, name in enumerate(("torchopt", "BIPOP-CMA-ES")):
        solved = [pair[side] for pairs in runs.values() for pair in pairs if pair[side].solved]
        misses = (f"f{k}" for k, pairs in runs.items() if not all(p[side].solved for p in pairs))
        frugal = sum(run.evaluations <= 10_000 for run in solved)
        print(f"| {name} | {len(solved)} | {frugal} | {' '.join(misses)} |")
    print("\n| Valley, medians | Evaluations | BIPOP-CMA-ES | Milliseconds | BIPOP-CMA-ES |")
    print("|---|---|---|---|---|")
    for k in VALLEYS:
        sides = list(zip(*runs[k], strict=True))
        cells = [median(run.evaluations for run in side) for side in sides]
        cells += [1000 * median(run.seconds for run in side) for side in sides]
        print(f"| f{k} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |", flush=True)


def rotated(f: Any, d: int, seed: int, device: str) -> Any:
    random = np.random.default_rng([seed, 1])
    arrays = random.uniform(-4, 4, d), special_ortho_group.rvs(d, random_state=random)
    shift, rotation = (torch.tensor(array, device=device) for array in arrays)
    return lambda x: f((x - shift) @ rotation)


def ellipsoid(seeds: int, device: str) -> None:
    def stretched(x: torch.Tensor) -> torch.Tensor:
        return x.square() @ scales[x.device.type]

    scales = {
        name: torch.logspace(0, 6, 200, dtype=torch.float64, device=name)
        for name in {"cpu", device}
    }
    bounds, random = [(-5, 5)] * 200, np.random.default_rng(0)
    options = {"ftol": 0, "gtol": 0, "maxfun": 10**6, "maxiter": 10**6}

    def solve(f: Any) -> None:
        start = random.uniform(-5, 5, 200)
        optimize.minimize(f, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)

    ours, theirs = [], []
    for seed in range(seeds):
        problem = to.Continuous(rotated(stretched, 200, seed, device), bounds)
        ours.append(run_torchopt(problem, 10, 1e-8, seed, device))
        theirs.append(
            run_scipy(solve, with_gradient(rotated(stretched, 200, seed, "cpu")), 10, 1e-8)
        )
    table("Rotated ellipsoid in 200-D, to 1e-8", {"torchopt": ours, "L-BFGS-B": theirs})


def lennard_jones(x: torch.Tensor) -> torch.Tensor:
    atoms = x.view(len(x), -1, 3)
    first, second = torch.triu_indices(atoms.shape[1], atoms.shape[1], 1, device=x.device)
    sixths = (atoms[:, first] - atoms[:, second]).square().sum(-1) ** -3
    return 4 * (sixths * sixths - sixths).sum(1)


def cluster(seeds: int, device: str) -> None:
    random, local = np.random.default_rng(0), {"method": "L-BFGS-B", "jac": True}

    def solve(f: Any) -> None:
        start = random.uniform(-2, 2, 114)
        optimize.basinhopping(f, start, 10**6, 0.8, 0.4, minimizer_kwargs=local, rng=random)

    problem = to.Continuous(lennard_jones, [(-3, 3)] * 114)
    ours = [run_torchopt(problem, 8, -173.928, seed, device) for seed in range(seeds)]
    theirs = [run_scipy(solve, with_gradient(lennard_jones), 8, -173.928) for _ in range(seeds)]
    table("38 Lennard-Jones atoms, 8 s", {"torchopt": ours, "basinhopping": theirs})


def spectrum(seed: int) -> tuple[Any, float]:
    """Return the squared error of a fit to three overlapping peaks, and that of the true ones."""
    random, x = np.random.default_rng([seed, 2]), np.linspace(0, 10, 200)

    def curve(parameters: np.ndarray) -> np.ndarray:
        height, centre, width = parameters.reshape(3, 3).T[:, :, None]
        return (height * np.exp(-0.5 * ((x - centre) / width) ** 2)).sum(0)

    centres = random.uniform(2, 3) + random.uniform(0.7, 1.4, 3).cumsum()
    truth = np.column_stack([random.uniform(0.25, 1, 3), centres, random.uniform(0.15, 0.8, 3)])
    y = curve(truth) + random.normal(0, 0.01, len(x))
    return lambda parameters: np.sum((curve(parameters) - y) ** 2), np.sum((curve(truth) - y) ** 2)


def peaks(seeds: int, device: str) -> None:
    bounds, random = [(0, 2), (0, 10), (0.05, 3)] * 3, np.random.default_rng(0)
    fits = [spectrum(seed) for seed in range(4 * seeds)]
    outcomes = {
        "torchopt": [
            run_torchopt(to.Continuous(f, bounds, batched=False), 1, target, seed, "cpu")
            for seed, (f, target) in enumerate(fits)
        ]
    }
    for peer in (optimize.dual_annealing, optimize.differential_evolution):
        outcomes[peer.__name__] = [
            run_scipy(lambda g, peer=peer: peer(g, bounds, rng=random), f, 1, target)
            for f, target in fits
        ]
    table("Three peaks, 1 s, as good as the truth", outcomes)


def rastrigin(x: torch.Tensor) -> torch.Tensor:
    return (x * x - 10 * torch.cos(2 * math.pi * x) + 10).sum(1)


def rugged(seeds: int, device: str) -> None:
    print(
        "\n| Rastrigin-30, 2 s | Seed | Error | Evaluations a second | Errors of the components |"
    )
    print("|---|---|---|---|---|")
    for seed in range(seeds):
        for name, f in {
            "plain": rastrigin,
            "rotated": rotated(rastrigin, 30, seed, device),
        }.items():
            problem = to.Continuous(f, [(-5.12, 5.12)] * 30)
            result = to.anneal(problem, seconds=2, target=1e-8, seed=seed, device=device)
            parts = result.details["components"].items()
            bests = ", ".join(f"{part} {figures['best']:.2g}" for part, figures in parts)
            rate = result.evaluations / result.seconds
            print(f"| {name} | {seed} | {result.value:.2g} | {rate:.1e} | {bests} |", flush=True)


def pack_circles(count: int) -> tuple[Any, Any]:
    """Return the sum of the radii of circles (x, y, r), and the limits of a unit square."""
    first, second = torch.triu_indices(count, count, 1)

    def limits(points: torch.Tensor) -> torch.Tensor:
        centres, radii = points.view(-1, count, 3).split(2, -1)
        walls = (centres - 0.5).abs() + radii - 0.5
        gaps = (centres[:, first] - centres[:, second]).norm(dim=2, keepdim=True)
        return torch.cat([walls.flatten(1), (radii[:, first] + radii[:, second] - gaps)[..., 0]], 1)

    return lambda points: points[:, 2::3].sum(1), limits


def circles(seeds: int, device: str) -> None:
    (total, limits), bounds = pack_circles(26), [(0, 1), (0, 1), (0, 0.5)] * 26
    problem = to.Continuous(total, bounds, constraints={"fit": limits}, maximize=True)

    def room(points: np.ndarray) -> np.ndarray:
        return -limits(torch.from_numpy(np.atleast_2d(points))).numpy()

    def slopes(x: np.ndarray) -> np.ndarray:
        return (room(x + 1e-8 * np.eye(len(x))) - room(x)).T / 1e-8

    def slsqp(seed: int) -> float:
        random, end, best = np.random.default_rng(seed), time.perf_counter() + 2, 0.0
        fit = {"type": "ineq", "fun": lambda x: room(x)[0], "jac": slopes}
        while time.perf_counter() < end:
            start, f = random.uniform(*np.transpose(bounds)), with_gradient(lambda x: -total(x))
            found = optimize.minimize(
                f, start, method="SLSQP", jac=True, bounds=bounds, constraints=fit
            )
            best = max(best, -found.fun * (room(found.x).min() > -1e-6))
        return best

    print("\n| 26 circles in a square, 2 s | Median sum of the radii |\n|---|---|")
    ours = median(to.anneal(problem, seconds=2, seed=seed).value for seed in range(seeds))
    print(f"| torchopt | {ours:.4f} |\n| SLSQP | {median(map(slsqp, range(seeds))):.4f} |")


PARTS: dict[str, Callable[[int, str], None]] = {
    "bbob10": lambda seeds, device: bbob(10, 1, seeds),
    "bbob40": lambda seeds, device: bbob(40, 2, seeds),
    "ellipsoid": ellipsoid,
    "cluster": cluster,
    "peaks": peaks,
    "rugged": rugged,
    "circles": circles,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--device", default="cpu", help="for the functions written in PyTorch")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    torch.set_num_threads(1)
    for f in (rastrigin, lambda x: rastrigin(x.detach())):  # load the kernels
        to.anneal(to.Continuous(f, [(-5, 5)] * 2), evaluations=3000, device=options.device)
    for part in options.parts or PARTS:
        PARTS[part](options.seeds, options.device)


if __name__ == "__main__":
    main()
