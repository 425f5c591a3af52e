"""These are the cases of benchmark_features.py. Each runs in an empty folder, on its own input.

A case's Python side is a generator that yields the name of each stage as that stage ends.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from energies import problems

import torchopt as to

INPUT = Path("input")
Stages = Iterator[str]
rng = np.random.default_rng(11)


class Case(NamedTuple):
    sizes: tuple[int, int, int]  # small, usual, and ten times the usual
    unit: str
    python: Callable[..., Stages]  # of the size, and of `seconds` and `device` by keyword
    write: Callable[[int], object] | None = None  # the file INPUT
    command: str = ""


# Inputs


def write(rows: Any, header: str = "", separator: str = " ") -> None:
    np.savetxt(INPUT, rows, "%.12g", separator, header=header, comments="")


def clustered_points(size: int) -> np.ndarray:
    centres = rng.random((size // 100 + 1, 2))
    return (1e6 * rng.normal(rng.choice(centres, size), 0.3 / len(centres) ** 0.5)).round()


def write_tsplib(size: int) -> None:
    header = f"DIMENSION: {size}\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION"
    write(np.column_stack([np.arange(size) + 1, clustered_points(size)]), header)


def write_points(size: int) -> None:
    write(clustered_points(size), "x,y", ",")


def write_roads(size: int) -> None:
    x, y = 1000 * rng.random((2, size))
    lengths = np.hypot(x - x[:, None], y - y[:, None]) * rng.uniform(1, 1.3, (size, size))
    write(lengths.round(), separator=",")


def write_graph(size: int) -> None:
    """Write a graph with five edges a vertex, and weights of either sign."""
    pairs = np.sort(rng.integers(1, size + 1, (5 * size, 2)))
    pairs = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
    write(np.column_stack([pairs, rng.integers(-9, 10, len(pairs))]), f"{size} {len(pairs)}")


def write_lattice(size: int) -> None:
    """Write a square torus with weights of ±1."""
    sites = np.arange(size).reshape(-1, 50) + 1
    ends = [np.stack([sites, np.roll(sites, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)]
    write(np.column_stack([np.vstack(ends), rng.choice([-1, 1], 2 * size)]), f"{size} {2 * size}")


def write_one_hot_qubo(size: int) -> None:
    """Write a QUBO with groups of ten bits, one set in each, and five other couplings a bit."""
    groups = np.arange(0, size, 10)[:, None, None] + np.transpose(np.triu_indices(10))
    groups, others = groups.reshape(-1, 2), np.sort(rng.integers(size, size=(5 * size, 2)))
    others = np.unique(others[others[:, 0] // 10 != others[:, 1] // 10], axis=0)
    weights = np.where(groups[:, 0] == groups[:, 1], -1000, 1000), rng.integers(9, size=len(others))
    entries = np.column_stack([np.vstack([groups, others]) + 1, np.concatenate(weights)])
    write(entries, f"{size} {len(entries)}")


def write_dense_qubo(size: int) -> None:
    rows, columns = np.triu_indices(size)
    entries = np.column_stack([rows + 1, columns + 1, rng.integers(-100, 101, len(rows))])
    write(entries, f"{size} {len(entries)}")


def write_qap(size: int) -> None:
    write(rng.integers(0, 100, (2 * size, size)), str(size))


def write_chain(size: int) -> None:
    weights = rng.random((size, size)) ** 8
    write(weights / weights.sum(1, keepdims=True), separator=",")


def write_runs(size: int) -> None:
    points = rng.random((size, 5))
    write(np.column_stack([points, np.sin(4 * points).sum(1)]), "a,b,c,d,e,y", ",")


def write_workbook(size: int) -> None:
    import pandas as pd

    table = pd.DataFrame(rng.random((size, 4)).round(3), columns=[*"abcd"])
    table["solvent"] = rng.choice(["water", "ethanol", "THF"], size)
    table["yield"] = np.sin(4 * table[[*"abcd"]]).sum(axis=1) + (table.solvent == "THF")
    table["cost"], table["purity"] = np.exp(table.a + table.b**2), 100 - 9 * table.c * table.d**2
    table[["yield", "cost", "purity"]] += rng.normal(0, 0.05, (size, 3))
    table.round(3).to_excel("input.xlsx", index=False)


def write_study(size: int) -> None:
    settings = f'criteria = ["ei", "lookahead"]\nreplicates = {size}\nbudget = 6\nseed = 0\n'
    INPUT.write_text(settings + "[paths]\npoints = 100\nlengthscale = 0.08\n")


def domain_walls(size: int) -> Any:
    def energy(bits: Any) -> Any:
        return (bits[:, 1:] != bits[:, :-1]).sum(1)

    return to.Energy(energy, to.proposals.Flip(), to.proposals.random_bits(size))


def timetable(size: int) -> Any:
    a, b = rng.integers(size, size=(2, 8 * size))
    return problems.module("exams").model(
        a[a != b], b[a != b], rng.integers(1, 9, (a != b).sum()), size, 20
    )


def flow_shop(size: int) -> Any:
    return problems.module("flow_shop").model(rng.integers(1, 99, (size, 10)))


def routing(size: int) -> Any:
    x, y = 1000 * rng.random((2, size + 1))
    distances = np.hypot(x - x[:, None], y - y[:, None]).astype(int)
    return problems.module("routing").model(
        distances, np.append(0, rng.integers(1, 20, size)), 100, size // 8 + 2
    )


def own_move(size: int) -> Any:
    def energy(state: Any, goals: Any) -> Any:
        return np.abs(state - goals).sum()

    def difference(state: Any, i: int, label: int, goals: Any) -> Any:
        return abs(label - goals[i]) - abs(state[i] - goals[i])

    def apply(state: Any, i: int, label: int, goals: Any) -> None:
        state[i] = label

    start, goals = to.proposals.random_categories(size, 9), rng.integers(9, size=size)
    return to.Rules(energy, difference, apply, start, moves=(size, 9), args=(goals,))


def allocation(size: int) -> Any:
    """Return a constrained NumPy function in which every other variable is a whole number."""
    return to.Continuous(
        lambda x: -np.sqrt(x * np.arange(1, size + 1)).sum(),
        [(0, 20)] * size,
        integrality=np.arange(size) % 2,
        constraints={"total": lambda x: x.sum() - 5 * size},
        batched=False,
    )


def ripples(size: int) -> Any:
    return to.Continuous(lambda x: ((x - 1) ** 2 - (5 * x).cos()).sum(1), [(-4.0, 6.0)] * size)


# Stages


def drawing(plot: Callable[[], Any]) -> Stages:
    plot().savefig("plot.png")
    yield "plot"


def annealing(make: Callable[[int], Any], size: int, **options: Any) -> Stages:
    problem = make(size)
    yield "read" if INPUT.exists() else "set-up"
    for stage in "first call", "second call":
        result = to.anneal(problem, seed=0, **options)
        yield stage
    print(f"value {result.value:.7g}" if result.feasible else "infeasible", end=", ")
    if "strategy" not in options:
        yield from drawing(result.plot)


def read(kind: str) -> Callable[[int], Any]:
    return lambda _: getattr(to, kind).read(INPUT)


def checkpoints(size: int, seconds: float, device: str) -> Stages:
    run = partial(to.anneal, to.MaxCut.read(INPUT), steps=100_000, chains=16, device=device)
    yield "read"
    for stage in "first call", "second call":
        run()
        yield stage
    for stage in "saving", "resuming":
        run(checkpoint="run.safetensors")
        yield stage


def sampling(size: int, seconds: float, device: str) -> Stages:
    problem = to.MaxCut.read(INPUT)
    yield "read"
    for stage in "first call", "second call":
        to.sample(problem, 30.0, draws=100, seed=0, device=device)
        yield stage


def averages(size: int, seconds: float, device: str) -> Stages:
    problem = to.MaxCut.read(INPUT)
    yield "read"
    for stage in "first call", "second call":
        found = to.sample(problem, np.linspace(1, 2, 8), seconds=seconds, seed=0, device=device)
        yield stage
    yield from drawing(found.plot)


def markov(size: int, seconds: float, device: str) -> Stages:
    chain = to.MarkovChain.read(INPUT, device=device)
    yield "read"
    chain.stationary()
    yield "stationary"
    chain.hitting_times(0)
    yield "hitting times"
    chain.summary()
    yield "summary"
    yield from drawing(chain.plot)


def asking(size: int, seconds: float, device: str) -> Stages:
    space = dict.fromkeys("abcde", (0.0, 1.0))
    optimizer = to.BayesOptimizer(space, budget=size + 30, seed=0, device=device)
    optimizer.tell_table(INPUT, "y")
    yield "read"
    for stage in "first call", "second call":
        point = optimizer.ask()
        optimizer.tell(point, np.sin(4 * np.array([*point.values()])).sum())
        yield stage
    yield from drawing(partial(optimizer.plot, "model"))


def outcomes(size: int, seconds: float, device: str) -> Stages:
    optimizer = to.BayesOptimizer(
        dict.fromkeys("abcd", (0.0, 1.0)) | {"solvent": ["water", "ethanol", "THF"]},
        direction={"yield": "maximize", "cost": "minimize"},
        require={"purity": (95, None)},
        storage="runs.jsonl",
        seed=0,
        device=device,
    )
    optimizer.tell_table("input.xlsx")
    yield "read"
    for stage in "first call", "second call":
        optimizer.ask()
        yield stage
    to.BayesOptimizer(storage="runs.jsonl").pareto.to_csv("front.csv")
    yield "reopening"
    yield from drawing(partial(optimizer.plot, "pareto"))


def tuning(size: int, seconds: float, device: str) -> Stages:
    import optuna

    from torchopt.optuna import LookaheadSampler

    def loss(trial: Any) -> float:
        layers = range(trial.suggest_int("layers", 1, 3))
        widths = [trial.suggest_int(f"width {k}", 4, 512, log=True) for k in layers]
        return abs(np.log(sum(widths) * trial.suggest_float("rate", 1e-5, 1, log=True)))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(loss, size)
    study.sampler = LookaheadSampler(0, size + 30)
    yield "random trials"
    for stage in "first call", "second call":
        study.optimize(loss, 1)
        yield stage


def study(size: int, seconds: float, device: str) -> Stages:
    for stage in "first call", "second call":
        results = to.studies.run_study(INPUT, device=device)
        yield stage
    results.save("saved")
    yield "saving"


def from_file(kind: str, sizes: Any, unit: str, writer: Callable[[int], None]) -> Case:
    command = f"{kind.lower()} input --seconds {{seconds}} --out solution.csv"
    return Case(sizes, unit, partial(annealing, read(kind)), writer, command)


def with_strategy(name: str) -> Case:
    stages = partial(annealing, read("MaxCut"), strategy=name)
    return Case((20, 10_000, 100_000), "vertices", stages, write_graph)


CASES = {
    "tsplib": from_file("TSP", (30, 3_000, 30_000), "cities", write_tsplib),
    "points": from_file("TSP", (30, 50_000, 500_000), "cities", write_points),
    "roads": from_file("TSP", (12, 200, 2_000), "cities", write_roads),
    "maxcut": from_file("MaxCut", (20, 50_000, 500_000), "vertices", write_graph),
    "qubo": from_file("QUBO", (20, 200, 2_000), "dense bits", write_dense_qubo),
    "lattice": from_file("MaxCut", (200, 100_000, 1_000_000), "spins", write_lattice),
    "one_hot": from_file("QUBO", (30, 20_000, 200_000), "bits", write_one_hot_qubo),
    "qap": from_file("QAP", (10, 100, 1_000), "facilities", write_qap),
    "energy": Case((20, 100_000, 1_000_000), "bits", partial(annealing, domain_walls)),
    "timetable": Case((20, 10_000, 100_000), "exams", partial(annealing, timetable)),
    "flow_shop": Case((8, 200, 2_000), "jobs", partial(annealing, flow_shop)),
    "routing": Case((8, 200, 2_000), "customers", partial(annealing, routing)),
    "own_move": Case((20, 100_000, 1_000_000), "labels", partial(annealing, own_move)),
    "allocation": Case((2, 50, 500), "variables", partial(annealing, allocation)),
    "continuous": Case((2, 1_000, 10_000), "dimensions", partial(annealing, ripples)),
    "tempering": with_strategy("tempering"),
    "population": with_strategy("population"),
    "checkpoint": Case((20, 50_000, 500_000), "vertices", checkpoints, write_graph),
    "sample": Case((20, 300, 3_000), "vertices", sampling, write_graph),
    "averages": Case((200, 2_000, 20_000), "spins", averages, write_lattice),
    "markov": Case((5, 150, 1_500), "states", markov, write_chain, "markov input"),
    "bayes": Case(
        (12, 100, 1_000),
        "runs",
        asking,
        write_runs,
        "suggest input --minimize y --parameters a,b,c,d,e",
    ),
    "outcomes": Case(
        (12, 100, 1_000),
        "runs",
        outcomes,
        write_workbook,
        "suggest input.xlsx --maximize yield --minimize cost --require purity>=95 -n 4"
        " --parameters a,b,c,d,solvent",
    ),
    "optuna": Case((12, 300, 3_000), "trials", tuning),
    "study": Case((10, 200, 2_000), "replicates", study, write_study, "study input --out report"),
}
