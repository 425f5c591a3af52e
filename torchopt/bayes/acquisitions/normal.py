"""Expected improvement of a normal variable: sd × h(gain / sd), with h(u) = φ(u) + u Φ(u)."""

import math
from typing import Any

import torch
from torch import Tensor

DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_ROOT_HALF = math.sqrt(0.5)


def expected_improvement(gain: Tensor, sd: Tensor) -> Tensor:
    """Return E[(gain + sd Z)₊] for sd > 0. It underflows once gain / sd is below about -38."""
    t = gain / sd * -_ROOT_HALF
    return (0.5 * gain * t.erfc() + DENSITY_AT_ZERO * sd * (-t * t).exp()).clamp_min(0)


def log_expected_improvement(gain: Tensor, sd: Tensor) -> Tensor:
    """Return the logarithm of EI, accurate in value and gradient however far into the tail."""
    return _LogH.apply(gain / sd) + sd.log()


class _LogH(torch.autograd.Function):
    """log h(u), from h(-a) = φ(a) (1 - a M(a)) with M the Mills ratio, and h(a) = a + h(-a)."""

    @staticmethod
    def forward(context: Any, u: Tensor) -> Tensor:
        a = u.abs()
        square = a * a
        mills = torch.special.erfcx(a * _ROOT_HALF).mul_(math.sqrt(math.pi / 2))
        # 1 - a M(a) cancels for large a, where 1 / (a² + 3) is right to a relative 6 / a⁴.
        rest = torch.where(a < 500, 1 - a * mills, (square + 3).reciprocal_())
        log_density = square.mul_(-0.5).add_(math.log(DENSITY_AT_ZERO))
        density = log_density.exp()
        above, is_below = torch.addcmul(a, density, rest), u < 0
        if context.needs_input_grad[0]:
            slope = torch.where(is_below, mills / rest, (1 - density * mills) / above)
            context.save_for_backward(slope)
        return torch.where(is_below, log_density + rest.log(), above.log())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * context.saved_tensors[0]
