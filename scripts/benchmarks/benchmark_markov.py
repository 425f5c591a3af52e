"""Time the Markov analysis beside quantecon and SciPy, and compare their accuracy.

python scripts/benchmarks/benchmark_markov.py [PART ...] [--device cuda]
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from scipy.special import logsumexp

import torchopt as to


def timed(job, repeats=1):
    """The least seconds that `job` takes, and its result on the host."""
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        result = result.cpu().numpy() if torch.is_tensor(result) else result
        best = min(best, time.perf_counter() - start)
    return best, result


def random_dense(n):
    weights = np.random.default_rng(0).random((n, n))
    return weights / weights.sum(1, keepdims=True)


def cold_metropolis(selection, H):
    """A stiff chain, and its law in closed form."""
    return to.markov.metropolis(selection, H, 1).numpy(), to.markov.gibbs(H, 1).numpy()


def stationary(options):
    import quantecon

    n, rng = options.states, np.random.default_rng(0)
    ring = (np.roll(np.eye(n), 1, 1) + np.roll(np.eye(n), -1, 1)) / 2
    waves = np.cos(np.linspace(0, 4 * np.pi, n, endpoint=False))
    cases = {
        "random": (random_dense(n), None),
        "Metropolis, down to 1e-100": cold_metropolis(np.full((n, n), 1 / n), 230 * rng.random(n)),
        "two wells, passes of 1e-100": cold_metropolis(ring, 115 * waves),
        "two wells, passes of 1e-1000": cold_metropolis(ring, 1150 * waves),
    }
    solvers = {
        "torchopt": lambda P: to.MarkovChain(P, device=options.device).stationary(),
        "quantecon": lambda P: quantecon.MarkovChain(P).stationary_distributions[0],
    }
    for solve in solvers.values():
        solve(random_dense(5))
    print(
        f"Stationary law of {n:,} dense states: seconds, and the worst relative error of an entry"
    )
    for case, (P, exact) in cases.items():
        for name, solve in solvers.items():
            seconds, law = timed(lambda: solve(P), options.repeats)  # noqa: B023
            truth = law @ P if exact is None else exact
            error = abs(law - truth)[truth > 1e-300] / truth[truth > 1e-300]
            print(f"  {case:<30}{name:<11}{seconds:7.3f} s  {error.max():.1e}", flush=True)


def sparse_chain(kind, n):
    """Five moves from each state: to its neighbours on a torus, or to anywhere."""
    rng, side = np.random.default_rng(0), round(n**0.5)
    if kind == "torus":
        targets = (np.arange(n)[:, None] + [-side, -1, 0, 1, side]) % n
    else:
        targets = rng.integers(n, size=(n, 5))
    weights = rng.random((n, 5))
    weights /= weights.sum(1, keepdims=True)
    starts = np.arange(0, 5 * n + 1, 5, dtype=np.int32)
    return sparse.csr_array((weights.ravel(), targets.ravel().astype(np.int32), starts), (n, n))


def our_steps(kind, options):
    """Run in a process of its own, so that the peak memory is this job's alone."""
    P, n = sparse_chain(kind, options.sparse_states), options.sparse_states
    to.MarkovChain(sparse_chain(kind, 10_000), device=options.device).law(0, 1)
    start = np.full(n, 1 / n)
    seconds, law = timed(lambda: to.MarkovChain(P, device=options.device).law(start, options.steps))
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return seconds, law, 1024 * int(status.split("VmHWM:")[1].split()[0])


def scipy_steps(inflows, steps):
    law = np.full(inflows.shape[0], 1 / inflows.shape[0])
    for _ in range(steps):
        law = inflows @ law
    return law


def law(options):
    print(f"{options.steps:,} steps of the law of {options.sparse_states:,} sparse states")
    for kind in ("torus", "random"):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            seconds, ours, peak = process.submit(our_steps, kind, options).result()
        print(f"  {kind:<8}{'torchopt':<11}{seconds:7.2f} s  peak {peak / 1e9:.2f} GB")
        for layout in ("csr", "csc"):
            inflows = sparse_chain(kind, options.sparse_states).T.asformat(layout)
            seconds, theirs = timed(lambda: scipy_steps(inflows, options.steps))  # noqa: B023
            distance = to.markov.total_variation(ours, theirs)
            print(f"  {kind:<8}SciPy {layout}  {seconds:7.2f} s  {distance:.0e} from ours")


def simulate(options):
    import quantecon

    P = random_dense(100)
    ours, theirs = to.MarkovChain(P, device=options.device), quantecon.MarkovChain(P)
    print("Simulated steps a second, 100 dense states")
    for paths, steps in ((1000, 10_000), (1, 10**4 if ours.device.type == "cuda" else 10**7)):
        jobs = {
            "torchopt": lambda: ours.simulate(0, steps, paths=paths, seed=0),  # noqa: B023
            "quantecon": lambda: theirs.simulate_indices(steps + 1, 0, paths, 0),  # noqa: B023
        }
        for name, job in jobs.items():
            print(f"  {paths:>5} paths  {name:<11}{paths * steps / timed(job, 2)[0]:.1e}")


def analysis(options):
    n = options.states
    P, _ = cold_metropolis(np.full((n, n), 1 / n), np.linspace(0, 20, n))
    print(f"Other questions about a Metropolis chain on {n:,} dense states")
    for question in ("classes", "is_reversible", "spectral_gap", "doeblin", "mixing_time"):
        seconds, _ = timed(getattr(to.MarkovChain(P, device=options.device), question))
        print(f"  {question:<15}{seconds:7.3f} s")
    chain = to.MarkovChain(sparse_chain("random", options.sparse_states), device=options.device)
    start = time.perf_counter()
    try:
        chain.mixing_time()
    except to.InputError as error:
        print(f"Refused in {time.perf_counter() - start:.4f} s: {error}")


def ising_lattice(side):
    sites = np.arange(side * side).reshape(side, side)
    pairs = [zip(sites.flat, np.roll(sites, 1, axis).flat, strict=True) for axis in (0, 1)]
    return to.Ising({(int(u), int(v)): -1 for edges in pairs for u, v in edges})


def ising_log_z(side, beta):
    """On a torus, by Kaufman's formula (1949)."""
    k = np.arange(2 * side)
    gamma = np.arccosh(np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(np.pi * k / side))
    gamma[0] = 2 * beta + np.log(np.tanh(beta))
    terms = np.array([2 * f(side * gamma[i::2] / 2) for i in (0, 1) for f in (np.cosh, np.sinh)])
    products = logsumexp(np.log(abs(terms)).sum(1), b=np.sign(terms).prod(1))
    return side**2 / 2 * np.log(2 * np.sinh(2 * beta)) + products - np.log(2)


def ising_specific_heat(side, T, step=1e-4):
    below, at, above = (ising_log_z(side, 1 / T + k * step) for k in (-1, 0, 1))
    return (below - 2 * at + above) / (step * T * side) ** 2


def ising(options):
    """The target is 1% in 4 s, with error bars that cover the curve."""
    problem, temperatures = ising_lattice(32), np.linspace(1.8, 3.0, 13)
    exact = np.array([ising_specific_heat(32, T) for T in temperatures])
    to.sample(problem, [50.0], draws=200, device=options.device)
    print("Specific heat of 32 x 32 spins at 13 temperatures from 1.8 to 3, in 4 s")
    for seed in range(options.repeats):
        table = to.sample(problem, temperatures, seconds=4, seed=seed, device=options.device).table
        misses = abs(table.specific_heat - exact)
        covered = (misses < 2 * table.specific_heat_error).sum()
        print(
            f"  off by {(misses / exact).mean():.2%} on average and {(misses / exact).max():.2%} "
            f"at worst; {covered} of 13 within two standard errors, which average "
            f"{(table.specific_heat_error / exact).mean():.2%}"
        )


PARTS = {part.__name__: part for part in (stationary, law, simulate, analysis, ising)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--states", type=int, default=2000)
    parser.add_argument("--sparse-states", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}")
    for name in options.parts or PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
