"""Run the GPU tests and every GPU benchmark, and write all that they print to one Markdown file.

    python scripts/benchmarks/gpu_report.py FILE [--only PART ...] [--data DIR]

It goes on past failures, and ends within eight minutes. Without a card it makes small runs on the
simulated one, which show that the commands work and nothing of speed.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from datetime import date
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).parents[2]
SIMULATED_SECONDS = 600  # for each part
MOST_LINES = 80


class Part(NamedTuple):
    seconds: int  # at which it is stopped; those of all the parts add up to under 480
    command: str  # for Python
    on_a_card: str = ""  # more arguments
    simulated: str = ""


def benchmark(seconds: int, name: str, on_a_card: str, simulated: str) -> Part:
    command = f"scripts/benchmarks/benchmark_{name}.py --device cuda"
    return Part(seconds, command, on_a_card, simulated)


PARTS = {
    "tests": Part(140, "-m pytest -q -rs --tb=short --gpu -n auto --maxprocesses 12"),
    "doctor": Part(35, "-m torchopt doctor"),
    "pr1002": Part(
        20,
        "-m torchopt tsp {data}/tsplib/pr1002.tsp --device cuda",
        simulated="--chains 4 --steps 200000",
    ),
    "energies": benchmark(
        40,
        "energies",
        "rate --data {data}",
        "rate --only colouring --steps 50 --chains 32 --data {data}",
    ),
    "continuous": benchmark(20, "continuous", "rugged --seeds 2", "rugged --seeds 1"),
    "markov": benchmark(20, "markov", "ising analysis --repeats 1", "analysis --states 50"),
    "study": benchmark(50, "study", "", "--only decisions choice --scale 0"),
    "max-cut": benchmark(
        40,
        "quadratic",
        "--data {data} --parts rate cuts --only G22 G55 G81 --seeds 1 --seconds 4 --peers",
        "--data {data} --parts rate --only G11 --seeds 1 --seconds 0.01 --peers",
    ),
    "devices": Part(
        60,
        "scripts/benchmarks/benchmark_devices.py --data {data}",
        "--seconds 1.5 --only fnl4461 G55 colouring network ask_200",
        "--seconds 0.01 --only ask_30",
    ),
    "tours": benchmark(
        50, "tsp", "--data {data} rate optimum", "--data {data} rate --seeds 1 --seconds 0.2"
    ),
}


def run(part: Part, data: Path, has_card: bool) -> tuple[bool, str]:
    """Whether it succeeded, and its section of the report."""
    command = f"{part.command} {part.on_a_card if has_card else part.simulated}".strip()
    if not has_card and "--gpu" not in command:
        command = f"-m tests.simulator {command.removeprefix('-m ')}"
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-u", *(word.format(data=data) for word in shlex.split(command))],
        cwd=ROOT,
        env=os.environ if has_card else os.environ | {"CUDA_VISIBLE_DEVICES": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,  # so that its own children can be stopped with it
    )
    try:
        output = process.communicate(timeout=part.seconds if has_card else SIMULATED_SECONDS)[0]
        outcome = f"Failed with status {process.returncode}" if process.returncode else "Done"
    except (subprocess.TimeoutExpired, KeyboardInterrupt) as reason:
        os.killpg(process.pid, signal.SIGKILL)
        if isinstance(reason, KeyboardInterrupt):
            raise
        output, outcome = process.communicate()[0], "Stopped"
    lines = [f"$ python {command.format(data='DATA')}", *output.splitlines()[-MOST_LINES:]]
    summary = f"{outcome} after {time.perf_counter() - started:.0f} s."
    return outcome == "Done", "\n".join([summary, "", "```", *lines, "```"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    options = parser.parse_args()
    has_card = torch.cuda.is_available()
    card = torch.cuda.get_device_name() if has_card else "a simulated GPU (no figure is a speed)"
    options.file.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    with options.file.open("w", encoding="utf-8") as report:
        print(f"## On {card}, {date.today()}", file=report)
        for name in options.only:
            succeeded, section = run(PARTS[name], options.data.resolve(), has_card)
            print(f"\n### {name}\n\n{section}", file=report, flush=True)
            print(f"{name}: {section.splitlines()[0]}", flush=True)
            failed += [] if succeeded else [name]
    print(f"Wrote {options.file}")
    sys.exit(f"These did not finish: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
