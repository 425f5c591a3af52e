"""Build the Gibbs measure, its Metropolis–Hastings matrix, and that matrix's Doeblin constants."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from torchopt.markov.analysis.doeblin import Doeblin
from torchopt.markov.chain import MarkovChain
from torchopt.markov.linalg import matrices
from torchopt.markov.linalg.laws import common_batch
from torchopt.runtime.arrays import aligned, as_doubles, square_labels
from torchopt.runtime.errors import InputError


def gibbs(H: Any, T: Any) -> Tensor:
    """Compute the Gibbs measure, the law proportional to exp(−H / T).

    Args:
        H: The energy of each state, as `[..., n]`. An infinite energy has no mass.
        T: A temperature, or several that broadcast with the batch of `H`. 0 gives the limit, the
            uniform law on the minimisers.

    Returns:
        The probabilities, as float64 `[..., n]`.

    Example:
        >>> to.markov.gibbs([0.0, 1.0, 0.0], 0).tolist()
        [0.5, 0.0, 0.5]
    """
    energies = as_energies(H)
    temperatures = as_temperatures(T, energies.device)
    common_batch(energies.shape[:-1], temperatures.shape)
    weights = boltzmann(energies - energies.amin(-1, keepdim=True), temperatures[..., None])
    return weights / weights.sum(-1, keepdim=True)


def boltzmann(rise: Tensor, temperature: Tensor) -> Tensor:
    """Return exp(−rise / T), with its limits where that reads 0 / 0 or ∞ / ∞."""
    exponent = torch.where((rise == 0) | rise.isinf(), rise, rise / temperature)
    return exponent.neg_().exp_()


def as_energies(H: Any, device: torch.device | None = None) -> Tensor:
    """Convert energies to float64, and refuse NaN, −inf, or +inf at every state."""
    energies = as_doubles("H", H, device)
    if energies.ndim == 0 or energies.numel() == 0:
        raise InputError("H must list one energy for each state")
    if (bad := ~(energies > -torch.inf)).any():
        entry = bad.nonzero()[0].tolist()
        raise InputError(f"H{entry} is {float(energies[tuple(entry)])}; expected a number or +inf")
    if energies.amin(-1).isinf().any():
        raise InputError("H is infinite at every state")
    return energies


def as_temperatures(T: Any, device: torch.device) -> Tensor:
    """Convert temperatures to float64, and refuse any below 0."""
    temperatures = as_doubles("the temperature", T, device)
    if (bad := ~(temperatures >= 0)).any():
        raise InputError(f"a temperature must be 0 or more, not {float(temperatures[bad][0]):g}")
    return temperatures.abs()  # −0.0 would turn every sign


class Proposals:
    """The moves x → y, x ≠ y, that a selection matrix can propose, with their rises in energy."""

    def __init__(self, selection: Any, H: Any) -> None:
        self.device = matrices.home_device(selection if isinstance(selection, Tensor) else H)
        self.selection = matrices.transition_matrix(selection, self.device)
        self.names = square_labels(selection) or range(self.selection.shape[-1])
        self.energies = as_energies(aligned("H", H, self.names), self.device)
        if self.selection.ndim != 2 or self.energies.shape != self.selection.shape[:1]:
            raise InputError(
                "expected one n x n selection matrix and n energies, but their shapes are "
                f"{list(self.selection.shape)} and {list(self.energies.shape)}"
            )
        graph = matrices.as_graph(self.selection)
        moves = matrices.subgraph(graph, matrices.sources(graph) != graph.indices)
        self.origins = torch.from_numpy(matrices.sources(moves)).to(self.device).long()
        self.targets = torch.from_numpy(moves.indices).to(self.device).long()
        self.forward = torch.from_numpy(moves.data).to(self.device)
        self.backward = torch.from_numpy(matrices.reversed_entries(moves)).to(self.device)
        self.idle = torch.from_numpy(graph.diagonal()).to(self.device)
        here, there = self.energies[self.origins], self.energies[self.targets]
        self.rises = torch.where(here == there, 0, there - here)  # ∞ − ∞ is no rise

    def transitions(self, temperatures: Tensor) -> tuple[Tensor, Tensor]:
        """Return the chance of making each move, `[..., moves]`, and of staying, `[..., n]`."""
        balancing = self.backward * boltzmann(self.rises, temperatures[..., None])
        moving = torch.minimum(self.forward, balancing.nan_to_num_(nan=0))  # 0 × ∞: no way back
        # Summing the refusals keeps the digits that 1 − Σ moving would lose.
        idle = self.idle.expand(*temperatures.shape, -1)
        return moving, idle.index_add(-1, self.origins, self.forward - moving)


def metropolis(selection: Any, H: Any, T: Any) -> Any:
    """Build the Metropolis–Hastings matrix, which is reversible for the Gibbs measure.

    Q(x, y) = min(P(x, y), P(y, x) exp(−(H(y) − H(x)) / T)), which is Hastings' correction where
    the selection matrix P is asymmetric.

    Args:
        selection: The matrix whose row x is the law of the state that is proposed from x.
        H: The energy of each state.
        T: A temperature. With a dense selection, several give a batch.

    Returns:
        The transition matrix: a tensor, or a SciPy sparse array if `selection` is sparse.
    """
    proposals = Proposals(selection, H)
    temperatures = as_temperatures(T, proposals.device)
    n, origins, targets = len(proposals.energies), proposals.origins, proposals.targets
    if isinstance(proposals.selection, Tensor):
        matrices.require_dense((*temperatures.shape, n, n), 4, proposals.device, "building")
        moving, staying = proposals.transitions(temperatures)
        matrix = staying.diag_embed()
        matrix[..., origins, targets] = moving
        return matrix
    if temperatures.ndim:
        raise InputError("a sparse selection takes one temperature at a time")
    moving, staying = proposals.transitions(temperatures)
    where = origins.cpu().numpy(), targets.cpu().numpy()
    moves = sparse.csr_array((moving.cpu().numpy(), where), shape=(n, n))
    return moves + sparse.diags_array(staying.cpu().numpy())


def inherited_doeblin(selection: Any, H: Any, T: Any) -> Doeblin | None:
    """Derive a Doeblin certificate for the Metropolis chain from that of its selection matrix.

    Q ≥ aP for a = exp(−(max H − min H) / T), times the least P(y, x) / P(x, y) where P is
    asymmetric. So the selection's certificate (l, α, c) gives (l, aˡα, c).

    Args:
        selection: The matrix P whose row x is the law of the state that is proposed from x.
        H: The energy of each state.
        T: A temperature, or several for a batch.

    Returns:
        The certificate, or None if the selection is not ergodic.
    """
    proposals = Proposals(selection, H)
    temperatures = as_temperatures(T, proposals.device)
    certificate = MarkovChain(proposals.selection, device=proposals.device).doeblin()
    if certificate is None:
        return None
    a = boltzmann(proposals.energies.max() - proposals.energies.min(), temperatures)
    if len(proposals.forward):
        a = a * (proposals.backward / proposals.forward).min()
    alpha = a**certificate.l * certificate.alpha
    if not temperatures.ndim:
        return certificate._replace(alpha=float(alpha))
    lengths = torch.full_like(alpha, certificate.l, dtype=torch.int64)
    return Doeblin(lengths, alpha, certificate.c.expand(*alpha.shape, -1))
