"""Whether chains have mixed: rank-normalised split R-hat and the effective sample size.

Both follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (Bayesian Analysis, 2021). They take
`[draws, chains, ...]` and give one figure for each quantity `[...]`. Inside, draws come last:
`[quantities, half chains, draws]`.
"""

import math
import sys
import warnings
from typing import Any

import torch
from torch import Tensor

from torchopt.runtime.arrays import as_doubles
from torchopt.runtime.errors import InputError

FEWEST_DRAWS = 4  # each half of a chain needs a variance
MIXED = 1.05  # the largest R-hat that passes


class MixingWarning(UserWarning):
    """The chains disagree, so their draws may be far from the Gibbs measure."""


def warn_of_mixing(message: str) -> None:
    """Issue a `MixingWarning` that points at the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("torchopt."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MixingWarning, stacklevel=level)


def warn_if_unmixed(r_hat: float, remedy: str) -> None:
    """Warn if `r_hat` is too high, and end the message with `remedy`."""
    if r_hat > MIXED:
        sign = "they are stuck" if r_hat == math.inf else f"R-hat {r_hat:.3g}, above {MIXED}"
        warn_of_mixing(
            f"the chains have not mixed ({sign}), so their draws may be far from the Gibbs "
            f"measure; {remedy}"
        )


def least_mixed(values: Tensor, count: int) -> Tensor:
    """Return the `count` quantities of `[draws, chains, quantities]` where chains differ most.

    This compares means and spreads without ranks, so it is quick enough for every coordinate.
    """
    half, ratios = len(values) // 2, []
    for some in values[: 2 * half].split(max(1, 2**21 // values[..., 0].numel()), -1):
        draws = some.to(torch.float64).unflatten(0, (2, half))
        draws = draws - draws.mean((0, 1, 2))
        places, spreads = draws.mean(1), draws.abs().mean(1)
        between = places.var((0, 1)) + spreads.var((0, 1))
        ratios.append((between / draws.square().mean((0, 1, 2))).nan_to_num(0))
    return torch.cat(ratios).argsort(descending=True, stable=True)[:count]


def r_hat(values: Any) -> Tensor:
    """Measure how far the halves of the chains disagree, in location or in spread.

    Args:
        values: Draws of any quantities, as `[draws, chains, ...]`.

    Returns:
        The rank-normalised split R-hat of each quantity. It is near 1 if the chains have mixed.
    """
    halves, shape = _split(values)
    middle = halves.flatten(1).median(1).values[:, None, None]
    spreads = torch.where(halves == middle, 0, halves - middle).abs()  # the median may be infinite
    ratios = [torch.div(*_variances(_normal_scores(each))) for each in (halves, spreads)]
    return torch.stack(ratios).nan_to_num(1, torch.inf).amax(0).sqrt().reshape(shape)


def effective_sample_size(values: Any) -> Tensor:
    """Estimate how many independent draws would locate each quantity as well as these do.

    Args:
        values: Draws of any quantities, as `[draws, chains, ...]`.

    Returns:
        The bulk effective sample size of each quantity.
    """
    halves, shape = _split(values)
    scores = _normal_scores(halves)
    draws, total = scores.shape[-1], scores[0].numel()
    pooled, within = _variances(scores)
    padded = 1 << (2 * draws - 1).bit_length()
    spectrum = torch.fft.rfft(scores - scores.mean(-1, keepdim=True), padded)
    power = (spectrum.real.square() + spectrum.imag.square()).mean(1)
    covariances = torch.fft.irfft(power, padded)[:, : draws // 2 * 2] / draws
    correlations = 1 - (within[:, None] - covariances) / pooled[:, None]
    correlations[:, 0] = 1
    # Geyer: for a reversible chain the sums of pairs are positive and falling; the rest is noise.
    pairs = correlations.unflatten(1, (-1, 2)).sum(-1).cummin(1).values.clamp(min=0)
    time = (2 * pairs.sum(1) - 1).clamp(min=1 / math.log10(total))
    return torch.where(pooled > 0, total / time, total).reshape(shape)


def _split(values: Any) -> tuple[Tensor, torch.Size]:
    draws = as_doubles("values", values)
    if draws.ndim < 2 or len(draws) < FEWEST_DRAWS or draws.numel() == 0:
        raise InputError(
            f"expected [draws, chains, ...] with at least {FEWEST_DRAWS} draws, "
            f"but the shape is {list(draws.shape)}"
        )
    if draws.isnan().any():
        raise InputError(f"values{draws.isnan().nonzero()[0].tolist()} is NaN")
    half = len(draws) // 2
    columns = draws.reshape(*draws.shape[:2], -1).permute(2, 1, 0)
    return torch.cat([columns[..., :half], columns[..., -half:]], 1), draws.shape[2:]


def _normal_scores(halves: Tensor) -> Tensor:
    """Replace each draw by the normal quantile of its rank. Equal draws share a rank."""
    flat = halves.flatten(1)
    scores = torch.empty_like(flat)
    for row, score in zip(flat, scores, strict=True):
        _, places, counts = row.unique(return_inverse=True, return_counts=True)
        ranks = counts.cumsum(0) - (counts.double() - 1) / 2
        score.copy_(torch.special.ndtri((ranks - 3 / 8) / (len(row) + 1 / 4))[places])
    return scores.view_as(halves)


def _variances(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variance over all chains, and the mean variance within one."""
    draws = scores.shape[-1]
    within = scores.var(-1).mean(-1)
    return within * (draws - 1) / draws + scores.mean(-1).var(-1), within
