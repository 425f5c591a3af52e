"""The device on which an optimiser fits its models and searches."""

import torch

from torchopt.runtime.devices import CPU, Device, resolve_device

# A choice is thousands of small operations, each of which is slower on a GPU. Only from this many
# observations do the matrices repay that, and the seconds that CUDA takes to start.
GPU_OBSERVATIONS = 1000


def choose_device(device: Device, observations: int) -> torch.device:
    """Return the named device, or for "auto" the faster one for a model of that size."""
    return CPU if device == "auto" and observations < GPU_OBSERVATIONS else resolve_device(device)
