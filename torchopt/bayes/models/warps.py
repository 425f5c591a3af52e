"""Monotone maps of an outcome, which keep extreme results from hiding the others' differences.

A Gaussian process has one variance. A few huge outcomes would set it, and the model would then be
flat where it matters. So several warps are fitted, and the one with the most evidence is used.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

KNEES = (1e6, 1.0, 0.1)  # in mean gaps below the best outcome; the first is no warp at all
_SKEWED = 0.01  # a median gap under this share of the mean one is tried as a further knee

# A cliff is a jump between two neighbours in the sorted outcomes. These constants only select the
# cliffs that are worth a fit: the evidence decides whether a warp saturates at one.
_LEAST_ABOVE = 3  # outcomes above a cliff
_LEAST_JUMP = 100.0  # the factor by which the gap to the best outcome grows there
_MOST_CLIFFS = 3

_LEAST_BELOW = 4  # outcomes below one that is damped
_DAMPED_LEAD = 0.5  # the lead that it keeps, in the others' mean gap below the second best


class Warp(NamedTuple):
    """A map that is linear near `centre`, and logarithmic from `knee` × `unit` away from it.

    Each field is [..., 1]. Outside `low` to `high` the map is straight, so that predictions do not
    explode. An observation below `low` is *saturated*: it lies beyond a cliff, as a penalty of
    1e12 does, and tells only that its neighbourhood is worse than `low`. Above `high` the slope is
    multiplied by `damping`, which is 1 except in the warps of `damped_warps`.
    """

    centre: Tensor
    unit: Tensor
    knee: Tensor
    low: Tensor
    high: Tensor
    damping: Tensor

    @staticmethod
    def linear(shift: Tensor, scale: Tensor) -> "Warp":
        """Return the warp (y - shift) / scale, which saturates nothing."""
        return Warp(
            shift, scale, torch.full_like(scale, KNEES[0]), shift, shift, torch.ones_like(scale)
        )

    def apply(self, y: Tensor) -> Tensor:
        """Return the warped outcomes."""
        inside = y.clamp(self.low, self.high)
        curved = self.knee * ((inside - self.centre) / self.unit / self.knee).asinh()
        return curved + (y - inside) * self.slope(y)

    def slope(self, y: Tensor) -> Tensor:
        """Return the derivative of `apply`."""
        offset = (y.clamp(self.low, self.high) - self.centre) / self.unit / self.knee
        slope = offset.hypot(offset.new_ones(())).reciprocal() / self.unit
        return slope.where(y <= self.high, slope * self.damping)

    def undo(self, warped: Tensor) -> Tensor:
        """Return the outcomes that have these warped values."""
        inside = warped.clamp(self.apply(self.low), self.apply(self.high))
        y = self.centre + self.unit * (self.knee * (inside / self.knee).sinh())
        slope = self.slope(y.minimum(self.high))
        return y + (warped - inside) / slope.where(warped <= inside, slope * self.damping)

    def damps(self, y: Tensor) -> Tensor:
        """Return which of the outcomes are damped."""
        return (y > self.high) & (self.damping < 1)


class WarpOptions(NamedTuple):
    """Which warps suit the use that is made of an outcome.

    Attributes:
        is_curved: Whether the warp may bend. The distance to a target value needs a straight one.
        centre: Where the model must be most accurate, if not at the best outcome. For an outcome
            that only has a limit it is the limit, as in Eriksson and Poloczek's SCBO (2021).
        floor: Only outcomes below this are bad enough to be saturated.
        may_damp: Whether a best outcome that lies far beyond the rest may be damped.
    """

    is_curved: bool = True
    centre: float | None = None
    floor: float = math.inf
    may_damp: bool = False


def candidate_warps(y: Tensor, options: WarpOptions, low: Tensor | None = None) -> Warp:
    """Return the warps of `y` [..., n] to compare, along a new first dimension.

    They saturate the outcomes below `low` [..., 1], and by default none. A warp that only
    other members of the batch need has NaN in it, and so has no evidence.
    """
    low, high = y.amin(-1, keepdim=True) if low is None else low, y.amax(-1, keepdim=True)
    centre = high if options.centre is None else torch.full_like(high, options.centre)
    gaps = (y - centre).abs().where(y >= low, math.nan)
    mean = (gaps / (y >= low).sum(-1, keepdim=True)).nansum(-1, keepdim=True)  # cannot overflow
    median = gaps.where(gaps > 0, math.nan).nanmedian(-1, keepdim=True).values
    unit = (mean if options.centre is None else median).nan_to_num(0)
    unit = unit.where(unit > 0, 1)

    knees = [torch.full_like(unit, knee) for knee in KNEES]
    if (is_skewed := median < _SKEWED * unit).any():
        knees.append((median / unit).clamp_min(1e-100).where(is_skewed, math.nan))
    knee = torch.stack(knees if options.is_curved else knees[:1])
    fields = centre, unit, knee, low.minimum(centre), high.maximum(centre), torch.ones_like(unit)
    return Warp(*torch.broadcast_tensors(*fields))


def damped_warps(y: Tensor, options: WarpOptions) -> list[Warp]:
    """Return warps that put the best of `y` [..., n] just above the second best, if it is far off.

    It is far off if it leads by more than the range of all the others. That may be a discovery, or
    a typo such as 652 for 65.2. Either way it stays the best, but no longer hides the other runs.
    """
    if not options.may_damp or y.shape[-1] <= _LEAST_BELOW:
        return []
    best, second = y.topk(2).values.split(1, -1)
    others = second - y.amin(-1, keepdim=True)
    if not (is_far := (best - second > others) & (others > 0)).any():
        return []
    warps = candidate_warps(y.minimum(second), options)
    damping = _DAMPED_LEAD * warps.unit * warps.knee.clamp_max(1) / (best - second)
    return [warps._replace(damping=damping.where(is_far, math.nan))]


def find_cliffs(x: Tensor, y: Tensor, floor: float) -> list[Tensor]:
    """Return the worst outcome [..., 1] above each of the largest cliffs in `y` [..., n].

    A member of the batch that has fewer cliffs gets NaN.
    """
    if y.shape[-1] <= _LEAST_ABOVE:
        return []
    y, order = y.sort(descending=True, stable=True)
    x = x.expand(*y.shape, -1).take_along_dim(order[..., None], -2)
    gaps = y[..., :1] - y
    # Near a smooth optimum the gap grows as the square of the distance, which makes no cliff.
    reach = (x - x[..., :1, :]).square().sum(-1).cummax(-1).values.clamp_min(1e-100)
    jumps = gaps.log().diff() - reach.log().diff()
    jumps = jumps.where((gaps[..., :-1] > 0) & (y[..., 1:] < floor), 0)
    jumps[..., : _LEAST_ABOVE - 1] = 0
    largest, rows = jumps.topk(_MOST_CLIFFS)
    is_cliff = largest > math.log(_LEAST_JUMP)
    lows = y.gather(-1, rows).where(is_cliff, math.nan)
    return list(lows.split(1, -1))[: int(is_cliff.sum(-1).max())]


def saturated_log_density(y: Tensor, warp: Warp) -> Tensor:
    """Return what the saturated outcomes add [...] to the log evidence of a warp.

    Their gaps to the best outcome are taken to be uniform on a logarithmic scale, and each run to
    fall beyond the cliff with the same chance.
    """
    is_saturated, gaps = y < warp.low, (warp.high - y).log()
    span = gaps.amax(-1, keepdim=True) - (warp.high - warp.low).log()
    # The Gaussian densities that this is compared with leave out their constant, too.
    each = 0.5 * math.log(2 * math.pi) - gaps - span.log()
    share = is_saturated.to(y.dtype).mean(-1)
    places = y.shape[-1] * (torch.special.entr(share) + torch.special.entr(1 - share))
    return each.where(is_saturated, 0).sum(-1) - places
