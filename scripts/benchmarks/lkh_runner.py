"""LKH-3 (Helsgaun) against the clock.

Its own time limit leaves out its set-up, so it is timed from outside, by the lines that it prints.
"""

import re
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import torchopt as to

# Its default candidates take quadratic time. These settings are far better in seconds.
COMMON = ["CANDIDATE_SET_TYPE=DELAUNAY", "INITIAL_TOUR_ALGORITHM=GREEDY", "RUNS=100000"]
THOROUGH = ["INITIAL_PERIOD=100", "EXTRA_CANDIDATES=4"]
QUICK = ["INITIAL_PERIOD=20", "MOVE_TYPE=4", "GAIN23=NO"]
SHORT = 6e-4  # seconds a city, under which the thorough setting has barely begun


def lkh_lengths(
    binary: Path, problem: to.TSP, seed: int, budgets: list[float], optimum: int | None
) -> list[int]:
    """The shortest length that either setting has by each time, or else the first, however late."""
    short = [seconds for seconds in budgets if seconds < SHORT * problem.size]
    found = _trace(binary, problem, seed, max(short), optimum, QUICK) if short else []
    if len(short) < len(budgets) or max(budgets) > SHORT * problem.size / 2:
        found += _trace(binary, problem, seed, max(budgets), optimum, THOROUGH, not short)
    first = min(found)[0]
    return [min(length for at, length in found if at <= max(limit, first)) for limit in budgets]


def _trace(
    binary: Path,
    problem: to.TSP,
    seed: int,
    seconds: float,
    optimum: int | None,
    setting: list[str],
    waits: bool = True,
) -> list[tuple[float, int]]:
    header = f"TYPE: TSP\nDIMENSION: {problem.size}\nEDGE_WEIGHT_TYPE: {problem.metric.upper()}\n"
    rows = "".join(f"{k} {x!r} {y!r}\n" for k, (x, y) in enumerate(problem.points.tolist(), 1))
    lines = ["PROBLEM_FILE=cities.tsp", f"SEED={seed + 1}"]
    found: list[tuple[float, int]] = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cities.tsp").write_text(f"{header}NODE_COORD_SECTION\n{rows}EOF\n")
        Path(folder, "run.par").write_text("\n".join([*lines, *COMMON, *setting, ""]))
        started, command = time.perf_counter(), [binary.resolve(), "run.par"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            timer = threading.Timer(seconds, lambda: (found or not waits) and process.kill())
            timer.start()
            for line in process.stdout:
                if cost := re.search(r"Cost = (\d+)", line):
                    found.append((time.perf_counter() - started, int(cost[1])))
                    if int(cost[1]) == optimum or found[-1][0] > seconds:
                        process.kill()
            timer.cancel()
    if process.returncode > 0:
        raise RuntimeError(f"LKH failed with status {process.returncode}")
    return found
