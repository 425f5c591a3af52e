"""Time every feature through Python and through the command, on small, usual and large inputs.

Each figure is wall seconds, with processor seconds in brackets. Each run has a process of its own.
"""

import argparse
import importlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

from feature_cases import CASES

SIZES = ("small", "usual", "large")


def clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def print_stages(name: str, size: int, seconds: float, device: str) -> None:
    importlib.import_module("torch")  # its time is not ours
    cells, (wall, processor) = [], clocks()
    for stage in CASES[name].python(size, seconds=seconds, device=device):
        now = clocks()
        cells.append(f"{stage} {now[0] - wall:.2f} ({now[1] - processor:.2f})")
        wall, processor = now
    print(", ".join(cells))


def measure(*arguments: str) -> tuple[str, str, str]:
    """What Python prints when given `arguments`, its times, and its peak memory in MB."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read().strip()
        _, status, usage = os.wait4(child.pid, 0)
    times = f"{time.perf_counter() - started:.2f} ({usage.ru_utime + usage.ru_stime:.2f})"
    if status:
        return "failed", "failed", ""
    return printed, times, f"{usage.ru_maxrss / (1e6 if sys.platform == 'darwin' else 1e3):,.0f}"


def row(name: str, scale: str, options: argparse.Namespace) -> list[str]:
    case, device = CASES[name], ["--device", options.device]
    again = [__file__, name, "--sizes", scale, "--seconds", str(options.seconds), *device]
    python = command = ("", "", "")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if case.write:
            measure(*again, "--part", "write")  # a child's peak memory starts at its parent's
        if options.only != "command":
            python = measure(*again, "--part", "stages")
        if options.only != "python" and case.command:
            line = shlex.split(case.command.format(seconds=options.seconds))
            command = measure("-m", "torchopt", *line, *device)
    size = f"{case.sizes[SIZES.index(scale)]:,} {case.unit}"
    return [name, size, python[0], python[2], *command[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default, all: {', '.join(CASES)}")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--only", choices=("python", "command"))
    parser.add_argument("--seconds", type=float, default=1.0, help="the budget of each anneal")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--part", choices=("write", "stages"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")

    if options.part:
        name = options.cases[0]
        size = CASES[name].sizes[SIZES.index(options.sizes[0])]
        if options.part == "write":
            CASES[name].write(size)
        else:
            print_stages(name, size, options.seconds, options.device)
        return

    print("| Case | Size | Python | MB | Command | MB |\n|---|---|---|---|---|---|")
    print("| `import torch` | | | | {1} | {2} |".format(*measure("-c", "import torch")))
    for name in options.cases or CASES:
        for scale in options.sizes:
            print("|", " | ".join(row(name, scale, options)), "|", flush=True)


if __name__ == "__main__":
    main()
