"""Run a program on the simulated GPU, and then describe the kernels that it used.

python -m tests.simulator torchopt tsp --random 200 --device cuda --chains 4 --steps 10000
python -m tests.simulator script.py
"""

import runpy
import sys
from pathlib import Path

from tests import simulator
from tests.simulator.cubin import resources
from torchopt.kernels import cuda

simulator.install()
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))  # as Python does, for a script's own modules
try:
    run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
    run(sys.argv[0], run_name="__main__")
finally:
    for kernel in cuda.kernels.values():
        print(f"{kernel.task.__name__}: {kernel.fault or resources(kernel)}", file=sys.stderr)
