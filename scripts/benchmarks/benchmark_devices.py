"""Run the same calls on the CPU, on a GPU and with device="auto", and print what each reaches.

python scripts/benchmarks/benchmark_devices.py [--data DIR] [--only CASE ...] [--seconds 3]
"""

import argparse
import sys
import time
import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from device_cases import CASES, DEFAULTS, Settings

from torchopt.kernels import cuda


@contextmanager
def timed_kernels():
    """Yield a dictionary that gathers each CUDA kernel's launches, seconds, rows and steps."""
    totals, launch = defaultdict(Counter), cuda.Kernel.launch

    def timed_launch(kernel, job, rows, count, workers):
        started = time.perf_counter()
        launch(kernel, job, rows, count, workers)
        settings = getattr(job, "settings", job)
        steps = getattr(settings, "last_step", 0) - getattr(settings, "first_step", 0)
        seconds = time.perf_counter() - started
        totals[kernel].update(launches=1, seconds=seconds, rows=count, steps=count * steps)

    with mock.patch.object(cuda.Kernel, "launch", timed_launch):
        yield totals


def describe(kernel, totals):
    unit = "steps" if totals["steps"] else "rows"
    rate = f"{totals[unit] / totals['seconds']:.2e} {unit} a second"
    launches = f"{totals['launches']} launches in {totals['seconds']:.2f} s"
    return f"{kernel.name}: {kernel.fault or 'agrees with the CPU'}; {rate}, {launches}"


def run(name, device, settings, shows_kernels):
    """Print the result of one case, or its traceback, and return whether it succeeded."""
    try:
        with timed_kernels() as kernels:
            print(f"{name} on {device}: {CASES[name](device, settings)}", flush=True)
    except Exception:
        print(f"{name} on {device} FAILED\n{traceback.format_exc()}", flush=True)
        return False
    for kernel in kernels if shows_kernels else ():
        print(f"    {describe(kernel, kernels[kernel])}", flush=True)
    return not any(kernel.fault for kernel in cuda.kernels.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="use usa13509, pr1002 and G81 from this folder")
    parser.add_argument("--only", nargs="+", choices=CASES, default=DEFAULTS, metavar="CASE")
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda", "auto"])
    parser.add_argument("--seconds", type=float, default=3.0)
    parser.add_argument("--kernels", action="store_true", help="print each CUDA kernel's rate")
    parser.add_argument("--small", action="store_true", help="use inputs that suit the simulator")
    options = parser.parse_args()
    settings = Settings(options.seconds, options.data, options.small)
    runs = [(name, device) for name in options.only for device in options.devices]
    succeeded = [run(name, device, settings, options.kernels) for name, device in runs]
    sys.exit(not all(succeeded))


if __name__ == "__main__":
    main()
