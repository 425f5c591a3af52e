"""The earlier names of what `jit` declares."""

from torchopt.kernels.jit import as_device_function as as_rule
from torchopt.kernels.jit import device_function as rule
from torchopt.kernels.jit import kernel, method, routine

__all__ = ["as_rule", "kernel", "method", "routine", "rule"]
