"""Real jobs of several processes, on the loopback interface only."""

import os
import subprocess
import sys


def torchrun(*arguments, ranks=2, restarts=0):
    """Run a script and its arguments, or `-m` and a module, and return the finished process."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [f"--max-restarts={restarts}", *map(str, arguments)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
