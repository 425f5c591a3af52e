"""Run binary problems on the tensor engine."""

import torch
from scipy import sparse
from torch import Tensor

from torchopt.annealing.steppers.tensor.model import TensorModel
from torchopt.problems.binary.form import QuadraticForm
from torchopt.problems.binary.starts import random_bits
from torchopt.problems.binary.terms import entries_of
from torchopt.problems.proposals import Flip
from torchopt.runtime.devices import CPU


def tensor_model(form: QuadraticForm, low: int, device: torch.device) -> TensorModel:
    """Return a model that flips one variable at a time, and computes the whole form again."""
    size, linear = len(form.linear), torch.from_numpy(form.linear).to(device)
    entries = entries_of(form.couplings if form.is_dense else sparse.triu(form.couplings))
    rows, columns, weights = (torch.from_numpy(part).to(device) for part in entries)

    def energy(states: Tensor) -> Tensor:
        bits = states > 0
        x = bits.double()
        if form.is_dense:
            return (torch.addmm(linear, x, weights, alpha=0.5) * x).sum(1) + form.offset
        return (bits[:, rows] & bits[:, columns]).double() @ weights + x @ linear + form.offset

    def starts(chains: range, seed: int) -> Tensor:
        return torch.where(random_bits(seed, chains, size, CPU) > 0, 1, low).to(device)

    return TensorModel(
        energy,
        Flip(spins=low < 0).batched([size], device),
        starts,
        device=device,
        sweep=size,
    )
