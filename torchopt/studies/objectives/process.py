"""A Gaussian process of unit variance on a finite set of points."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchopt.bayes.models.kernels import build_kernel

JITTER = 1e-10  # white noise, without which a smooth kernel's matrix is singular in float64


class Process:
    """Holds the covariance of the points, and draws paths at them."""

    def __init__(
        self, kernel: str, lengthscale: list[float], points: Tensor, device: torch.device
    ) -> None:
        self.kernel, self.lengthscale = kernel, lengthscale
        covariance = build_kernel(kernel, points.new_tensor(lengthscale)).forward(points, points)
        covariance.diagonal().add_(JITTER)
        self.points, self.covariance = points.to(device), covariance.to(device)

    def paths(self, normals: Tensor) -> Tensor:
        """Return sample paths [..., m] from standard normal draws [..., m].

        Both factors are rounded to so few bits that their product is exact in float64. A path is
        then the same whatever the batch, thread count or device does to the order of the sums.
        """
        return _rounded(normals, 16) @ self._factor.mT

    @cached_property
    def _factor(self) -> Tensor:
        # LAPACK's last bits depend on the thread count, and this ill-conditioned matrix would
        # carry them into the paths. NumPy's einsum uses one thread.
        factor = np.tril(self.covariance.cpu().numpy())
        for j in range(len(factor)):
            factor[j:, j] -= np.einsum("ik,k->i", factor[j:, :j], factor[j, :j])
            factor[j:, j] /= np.sqrt(factor[j, j])
        return _rounded(torch.from_numpy(factor), 28).to(self.points.device)


def _rounded(values: Tensor, bits: int) -> Tensor:
    return (values * 2**bits).round_().div_(2**bits)
