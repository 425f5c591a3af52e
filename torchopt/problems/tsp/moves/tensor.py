"""Tours on the tensor engine: the batched length, and the textbook's reversals."""

import math
from functools import partial

import torch
from torch import Tensor

from torchopt.annealing.steppers.tensor import TensorModel
from torchopt.problems.proposals import Reversal
from torchopt.problems.tsp.geometry.layout import Layout
from torchopt.problems.tsp.model import temperature_range
from torchopt.problems.tsp.moves.reversal import starting_tours, uniform_tours


def tensor_model(layout: Layout, device: torch.device, exact: bool) -> TensorModel:
    instance = layout.instance
    data, edges = instance.data.to(device), torch.from_numpy(instance.required_edges).to(device)

    def energy(tours: Tensor) -> Tensor:
        lengths = instance.search_legs(tours, data, exact).sum(1)
        if len(instance.fixed_edges):  # fixed ends lie outside the positions that move
            return lengths.masked_fill(instance.absent_edges(tours, edges).any(1), math.inf)
        return lengths

    return TensorModel(
        energy,
        Reversal(instance.free_positions).batched([instance.size], device),
        partial(starting_tours, layout, exact),
        uniform_starts=partial(uniform_tours, instance),
        device=device,
        sweep=instance.size,
        temperatures=temperature_range(layout),
    )
