"""LKH-3 (Helsgaun) and GA-EAX (Nagata and Kobayashi) against the clock.

LKH's own time limit leaves out its set-up, and GA-EAX has none, so both are timed from outside, by
the lines that they print.
"""

import re
import subprocess
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import torchopt as to

# LKH's default candidates take quadratic time. These settings are far better in seconds.
COMMON = ["CANDIDATE_SET_TYPE=DELAUNAY", "INITIAL_TOUR_ALGORITHM=GREEDY", "RUNS=100000"]
THOROUGH = ["INITIAL_PERIOD=100", "EXTRA_CANDIDATES=4"]
QUICK = ["INITIAL_PERIOD=20", "MOVE_TYPE=4", "GAIN23=NO"]
SHORT = 6e-4  # seconds a city, under which the thorough setting has barely begun
POPULATIONS = (30, 100)  # GA-EAX's usual 300 would not converge in time

Trace = list[tuple[float, int]]  # seconds and lengths


def lkh_lengths(
    binary: Path, problem: to.TSP, seed: int, budgets: list[float], optimum: int | None
) -> list[int]:
    """Return the shortest length that either setting has by each time."""

    def trace(setting: list[str], seconds: float, waits: bool) -> Trace:
        lines = ["PROBLEM_FILE=cities.tsp", f"SEED={seed + 1}", *COMMON, *setting, ""]
        command = [binary.resolve(), "run.par"]
        return _trace(command, r"Cost = (\d+)", problem, seconds, optimum, waits, "\n".join(lines))

    short = [seconds for seconds in budgets if seconds < SHORT * problem.size]
    found = trace(QUICK, max(short), waits=True) if short else []
    if len(short) < len(budgets) or max(budgets) > SHORT * problem.size / 2:
        found += trace(THOROUGH, max(budgets), waits=not short)
    return _shortest_by(budgets, found)


def ga_eax_lengths(
    binary: Path, problem: to.TSP, seed: int, budgets: list[float], optimum: int | None
) -> list[int]:
    """Return the same over GA-EAX's populations. It takes no seed, so only the order varies."""
    command = ["stdbuf", "-oL", binary.resolve(), "1000", "results"]
    trace = partial(_trace, pattern=r"^\d+: (\d+)", problem=problem, seconds=max(budgets))
    found: Trace = []
    for size in POPULATIONS:
        found += trace([*command, str(size), "30", "cities.tsp"], optimum=optimum, waits=not found)
    return _shortest_by(budgets, found)


def _shortest_by(budgets: list[float], found: Trace) -> list[int]:
    """A peer that has no tour in time is given its first, however late."""
    first = min(found)[0]
    return [min(length for at, length in found if at <= max(limit, first)) for limit in budgets]


def _trace(
    command: list,
    pattern: str,
    problem: to.TSP,
    seconds: float,
    optimum: int | None,
    waits: bool,
    settings: str = "",
) -> Trace:
    keywords = {
        "TYPE": "TSP",
        "DIMENSION": problem.size,
        "EDGE_WEIGHT_TYPE": problem.metric.upper(),
    }
    header = "".join(f"{keyword} : {value}\n" for keyword, value in keywords.items())
    rows = "".join(f"{k} {x!r} {y!r}\n" for k, (x, y) in enumerate(problem.points.tolist(), 1))
    found: Trace = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cities.tsp").write_text(f"{header}NODE_COORD_SECTION\n{rows}EOF\n")
        Path(folder, "run.par").write_text(settings)
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            timer = threading.Timer(seconds, lambda: (found or not waits) and process.kill())
            timer.start()
            for line in process.stdout:
                if cost := re.search(pattern, line):
                    found.append((time.perf_counter() - started, int(cost[1])))
                    if int(cost[1]) == optimum or found[-1][0] > seconds:
                        process.kill()
            timer.cancel()
    if process.returncode > 0:
        raise RuntimeError(f"{command} failed with status {process.returncode}")
    return found
