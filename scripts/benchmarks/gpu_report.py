"""Check and measure a GPU, with the most useful results first.

    python scripts/benchmarks/gpu_report.py FILE [--only STAGE ...] [--data DIR]

It needs no network and no data. Each line goes to the screen and to FILE as it is printed, so a
report that is cut short loses nothing. It goes on past failures. Without a card it makes small runs
on the simulated one, which show that the commands work and nothing of speed.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The cases of device_cases.py, in groups that share no kernel, the slowest to compile first.
FAMILIES = [
    ["tour", "plain_tour"],
    ["spin_glass", "plain_spin_glass"],
    ["colouring"],
    ["max_sat"],
    ["study", "ask_30"],
    ["assignment"],
    ["dense_qubo"],
    ["rastrigin"],
]
WITHOUT_OWN_KERNELS = {"rastrigin", "ask_30"}
COMMAND_SECONDS = 900  # after which a command is taken to hang
CARD_NAME = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"


class Report:
    """A report runs the stages' commands, and copies their lines to the screen and to a file."""

    def __init__(self, file, data):
        self.file, self.data, self.failures = file, data, []
        self.started, self.lock = time.perf_counter(), threading.Lock()
        self.cores = len(os.sched_getaffinity(0))
        self.card = subprocess.check_output([sys.executable, "-c", CARD_NAME], text=True).strip()

    def write(self, line):
        with self.lock:
            for stream in sys.stdout, self.file:
                print(f"{time.perf_counter() - self.started:4.0f} s  {line}", file=stream)
                stream.flush()

    def python(self, *arguments, threads=None):
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
        environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
        command = [sys.executable, *map(str, arguments)]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=ROOT, env=environment, **output) as process:
            watchdog = threading.Timer(COMMAND_SECONDS, process.kill)
            watchdog.daemon = True
            watchdog.start()
            for line in process.stdout:
                self.write(line.rstrip())
            watchdog.cancel()
        if process.returncode:
            self.failures.append(" ".join(command[1:]))
            self.write(f"FAILED with status {process.returncode}: {self.failures[-1]}")

    def benchmark(self, *arguments, seconds, threads=None):
        script = "scripts/benchmarks/benchmark_devices.py"
        if self.card:
            data = ["--data", self.data] if self.data else []
            self.python(script, *arguments, *data, "--seconds", seconds, threads=threads)
        else:
            self.python("-m", "tests.simulator", script, *arguments, "--small", "--seconds", 0.05)


def kernels(report):
    """Compile each family of kernels, and compare it with the CPU. They share the card."""

    def compile_family(device, cases):
        report.benchmark("--only", *cases, "--devices", device, "--kernels", seconds=1, threads=2)

    with ThreadPoolExecutor(report.cores) as pool:
        work = [(device, cases) for device in ("cuda", "cpu") for cases in FAMILIES]
        list(pool.map(compile_family, *zip(*work, strict=True)))


def rates(report):
    """Time each kernel, alone on the card."""
    cases = [case for family in FAMILIES for case in family if case not in WITHOUT_OWN_KERNELS]
    report.benchmark("--only", *cases, "--devices", "cuda", "--kernels", seconds=1)


def devices(report):
    """Compare what the CPU, the card and "auto" reach in 3 s."""
    report.benchmark(seconds=3)


def tests(report):
    """Run the GPU tests, first those that need a real card."""
    workers = ["--numprocesses", min(report.cores, 12)] if find_spec("xdist") else []
    options = ["--gpu", "--verbose", "--tb=short", "--continue-on-collection-errors", *workers]
    report.python("-m", "pytest", *options, threads=1)


STAGES = {stage.__name__: stage for stage in (kernels, rates, devices, tests)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--data", type=Path, help="use usa13509, pr1002 and G81 from this folder")
    options = parser.parse_args()
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with options.file.open("w", encoding="utf-8") as file:
        report = Report(file, options.data and options.data.resolve())
        card = report.card or "A simulated GPU (no figure is a speed)"
        report.write(f"{card} and {report.cores} cores, {date.today()}")
        for name in options.only:
            report.write(f"== {STAGES[name].__doc__}")
            STAGES[name](report)
        report.write(f"{len(report.failures)} commands failed. The report is in {options.file}.")
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()
