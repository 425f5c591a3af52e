"""This module finds the absolute spectral gap, 1 − |λ₂|, of ergodic chains."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import linalg
from torch import Tensor

from torchopt.markov.linalg.matrices import Matrix, dense
from torchopt.markov.linalg.powers import LARGEST_EXPONENT, matrix_power

RESOLVED = 1e-7  # a gap above this keeps nine digits when subtracted from 1
SQUARINGS = 20  # these lift an unresolved gap to 0.1 at most
DENSE_STATES = 1000


def spectral_gap(matrix: Matrix, symmetric: Tensor, ergodic: Tensor) -> Tensor:
    """Return the gap of each chain that is marked `ergodic`, and 0 for the others.

    `symmetric` marks irreducible reversible chains. They share their eigenvalues with the symmetric
    matrix √(P(x, y) P(y, x)), whose own are well conditioned even where P's are not.
    """
    gaps = torch.zeros(ergodic.shape, dtype=torch.float64, device=ergodic.device)
    if matrix.shape[-1] == 1 or not ergodic.any():
        return gaps + ergodic
    if not isinstance(matrix, Tensor) and matrix.shape[0] > DENSE_STATES:
        gap = 1 - _sparse_modulus(matrix, bool(symmetric))
        if gap > RESOLVED:
            return gaps + gap
    powers, pending = dense(matrix, gaps.device, 5, "the spectral gap of")[ergodic], ergodic.clone()
    # λ₂ of a power is that power of λ₂, so a gap lost in rounding shows after enough squarings.
    for exponent in range(0, LARGEST_EXPONENT - SQUARINGS, SQUARINGS):
        modulus = _dense_modulus(powers, symmetric[pending])
        unresolved = modulus > 1 - RESOLVED
        gaps[pending] = torch.where(unresolved, 0, -(modulus.log() / 2.0**exponent).expm1())
        if not unresolved.any():
            break
        pending[pending.clone()] = unresolved
        powers = matrix_power(powers[unresolved], 2**SQUARINGS)
    return gaps


def _dense_modulus(matrices: Tensor, symmetric: Tensor) -> Tensor:
    moduli = matrices.new_empty(matrices.shape[:-1])
    roots = matrices[symmetric].sqrt_()
    moduli[symmetric] = torch.linalg.eigvalsh(roots * roots.mT).abs()
    moduli[~symmetric] = torch.linalg.eigvals(matrices[~symmetric]).abs()
    return moduli.topk(2).values[:, 1]


def _sparse_modulus(matrix: sparse.csr_array, symmetric: bool) -> float:
    """Return |λ₂| as ARPACK finds it, or 1 if that does not converge."""
    roots = matrix.sqrt()
    solve, operator = (linalg.eigsh, roots * roots.T) if symmetric else (linalg.eigs, matrix)
    start = np.random.default_rng(0).random(matrix.shape[0])
    try:
        values = solve(operator, 3, v0=start, ncv=32, maxiter=100, return_eigenvectors=False)
    except linalg.ArpackNoConvergence:
        return 1.0
    return float(np.sort(abs(values))[-2])
