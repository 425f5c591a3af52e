"""A simulated GPU, for machines without one. `pytest --gpu` uses it.

The compiler and its launcher are the real ones. Under them is a stand-in for the CUDA driver, which
translates each kernel's PTX to C and runs it as 32 lanes, checking bounds and races. Tensors stay
in host memory, but say that they are on CUDA, and are refused wherever CUDA's would be.

It shows nothing of timing, of the machine code, of NCCL or of `torch.compile`. It needs gcc.
"""

from tests.simulator import driver, graphs, tensors


def install():
    """Give this process two cards, for good."""
    tensors.install()
    graphs.install()
    driver.install()
