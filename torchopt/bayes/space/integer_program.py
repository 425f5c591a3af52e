"""An integer program that finds a feasible point on the grids, where random draws find none."""

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import Tensor

from torchopt.bayes.space.parameters import Ordinal, Real
from torchopt.bayes.space.polytope import Polytope
from torchopt.bayes.space.space import Space


def solve_on_grids(space: Space, polytope: Polytope, held: Tensor) -> Tensor | None:
    """Return shares [d] that lie in the polytope and on the grids, or None if there are none.

    A share is a real variable, a count of steps, or a pick of exactly one uneven level. `held` [d]
    has the shares that are given, and NaN for the others.
    """
    given = held.cpu().numpy()
    blocks, is_whole, picks = [], [], []
    tops: list[float] = []
    for p, columns in space.varying():
        block, top, whole = np.eye(p.width), 1.0, False
        is_free = np.isnan(given[columns]).all()
        if is_free and isinstance(p, Ordinal):
            values = p.from_unit(p.encode(p.levels())).numpy().T
            block, whole = (values - p.low) / (p.high - p.low), True
            picks.append(slice(len(tops), len(tops) + p.size))
        elif is_free and isinstance(p, Real) and p.step is not None:
            block, top, whole = block * p.step / (p.high - p.low), p.size - 1, True
        blocks.append(block)
        tops += [top] * block.shape[1]
        is_whole += [whole] * block.shape[1]

    shares, ones = block_diag(*blocks), np.zeros((len(picks), len(tops)))
    for row, pick in zip(ones, picks, strict=True):
        row[pick] = 1
    matrix, low, high = (t.cpu().numpy() for t in (polytope.matrix, polytope.low, polytope.high))
    rows = [
        LinearConstraint(matrix @ shares, low, high),
        LinearConstraint(ones, 1, 1),
        LinearConstraint(shares, np.nan_to_num(given, nan=0), np.nan_to_num(given, nan=1)),
    ]
    costs = np.zeros(len(tops))
    found = milp(costs, integrality=is_whole, bounds=Bounds(0, tops), constraints=rows).x
    return None if found is None else held.new_tensor(shares @ found)
