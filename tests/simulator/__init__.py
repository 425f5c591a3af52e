"""This package simulates a GPU for machines without one. `pytest --gpu` uses it.

The compiler and its launcher are the real ones. Under them is a stand-in for the CUDA driver, which
translates each kernel's PTX to C and runs it as 32 lanes, checking bounds and races. Tensors stay
in host memory, but say that they are on CUDA, and are refused wherever CUDA's would be.

It measures no time and runs neither NCCL nor `torch.compile`, but `profile` predicts what a kernel
would cost. It needs gcc.
"""

from tests.simulator import driver, graphs, tensors


def install():
    """Give this process two simulated cards. They cannot be taken away again."""
    tensors.install()
    graphs.install()
    driver.install()
