"""Binary problems on the tensor engine."""

import torch
from scipy import sparse
from torch import Tensor

from torchopt.annealing.engines.tensor import TensorModel
from torchopt.problems.binary.form import QuadraticForm
from torchopt.problems.binary.model import random_bits
from torchopt.problems.binary.terms import entries_of
from torchopt.problems.energy.proposals import Flip


def tensor_model(form: QuadraticForm, low: int, device: torch.device) -> TensorModel:
    size, linear = len(form.linear), torch.from_numpy(form.linear).to(device)
    entries = entries_of(form.couplings if form.is_dense else sparse.triu(form.couplings))
    rows, columns, weights = (torch.from_numpy(part).to(device) for part in entries)

    def energy(states: Tensor) -> Tensor:
        bits = states > 0
        x = bits.double()
        if form.is_dense:
            return (torch.addmm(linear, x, weights, alpha=0.5) * x).sum(1) + form.offset
        return (bits[:, rows] & bits[:, columns]).double() @ weights + x @ linear + form.offset

    return TensorModel(
        energy,
        Flip(spins=low < 0).batched([size], device),
        lambda chains, seed: torch.where(random_bits(seed, chains, size, device), 1, low),
        device=device,
        sweep=size,
    )
