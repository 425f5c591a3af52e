"""Assignments on the tensor engine."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from torchopt.annealing.engines.tensor import TensorModel
from torchopt.problems.proposals import Swap
from torchopt.problems.qap.model import random_assignments


def tensor_model(flows: NDArray[Any], distances: NDArray[Any], device: torch.device) -> TensorModel:
    a, b = (torch.from_numpy(matrix).to(device, torch.float64) for matrix in (flows, distances))

    def cost(places: Tensor) -> Tensor:
        return b[places[:, :, None], places[:, None, :]].flatten(1) @ a.flatten()

    return TensorModel(
        cost,
        Swap(),
        lambda chains, seed: random_assignments(seed, chains, len(a)),
        device=device,
        sweep=len(a) ** 2,
    )
