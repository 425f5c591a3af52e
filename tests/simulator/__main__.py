"""Run a program on the simulated GPU, and then describe the kernels that it used.

    python -m tests.simulator torchopt tsp --random 200 --device cuda --chains 4 --steps 10000
    python -m tests.simulator --profile script.py

With `--profile` it also predicts each kernel's instructions, live lanes, memory sectors and cycles.
"""

import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

from tests import simulator
from tests.simulator import profile
from tests.simulator.cubin import resources
from torchopt.kernels import cuda

simulator.install()
is_profiled = sys.argv[1] == "--profile"
del sys.argv[: 1 + is_profiled]
sys.path.insert(0, str(Path(sys.argv[0]).parent))  # as Python does, for a script's own modules
with profile.profiling() if is_profiled else nullcontext() as profiles:
    try:
        run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
        run(sys.argv[0], run_name="__main__")
    finally:
        for kernel in cuda.kernels.values():
            print(f"{kernel.task.__name__}: {kernel.fault or resources(kernel)}", file=sys.stderr)
        if profiles:
            print("Predicted for one warp:", *profile.table(profiles), sep="\n", file=sys.stderr)
