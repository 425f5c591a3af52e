"""A form as the move rules read it: its variables put in order, and its weights made integers.

Integer fields never drift, however many flips update them. Each variable's field has its own
unit, a power of two that gives it 62 bits: more than a float64 holds. Where the low bits of all
weights then turn out to be zero, as those of small integers do, a narrower type drops them.
"""

import numpy as np
import torch

from torchopt.problems.binary.colouring import uncoupled_runs
from torchopt.problems.binary.form import Form
from torchopt.problems.binary.moves import Flips
from torchopt.problems.binary.temperatures import temperature_range

BITS = 62  # of a field; the sign and the variable's own bit take the other two


class Layout:
    def __init__(self, form: Form) -> None:
        self.size = size = len(form.linear)
        self.offset = form.offset
        order, run_ends = uncoupled_runs(form.couplings)
        places = np.empty_like(order)
        places[order] = np.arange(size)
        self.order, self.places = torch.from_numpy(order), torch.from_numpy(places)

        # The margin leaves room for rounding each weight up.
        exponents = BITS - np.frexp(form.field_bounds()[order] * (1 + 1e-9))[1]
        if form.is_dense:
            starts, columns = size * np.arange(size + 1), order[:0]
            scaled = np.ldexp(form.couplings, exponents).ravel()
        else:
            rows = form.couplings[order]
            starts, columns = rows.indptr, places[rows.indices]
            scaled = np.ldexp(rows.data, exponents[columns])
        weights = np.rint(scaled, out=scaled).astype(np.int64)
        linear = np.rint(np.ldexp(form.linear[order], exponents)).astype(np.int64)

        used = int(np.bitwise_or.reduce(weights) | np.bitwise_or.reduce(linear))
        width = next(width for width in (16, 32, 64) if used % 2 ** (64 - width) == 0)
        for array in (weights, linear):
            array >>= 64 - width
            array *= 2
        units = np.ldexp(1.0, 64 - width - exponents)

        # One more site, whose flip costs infinity, is the null move.
        self.all_clear = torch.from_numpy(np.append(linear, 2).astype(f"int{width}"))
        self.moves = Flips(
            starts=torch.from_numpy(starts.astype(np.int64)),
            columns=torch.from_numpy(columns.astype(np.int32)),
            weights=torch.from_numpy(weights.astype(f"int{width}", copy=False)),
            units=torch.from_numpy(np.append(units, np.inf)),
            run_ends=torch.from_numpy(run_ends.astype(np.int32)),
        )
        self.degree = len(weights) / size
        self.run_length = size / np.count_nonzero(run_ends == np.arange(1, size + 1))
        self.hot, self.cold = temperature_range(form)
