"""Lay out a form for the flips: put its variables in order, and make its weights integers.

Integer fields never drift, however many flips update them. Weights that are small multiples of
one power of two keep it as their unit, in the narrowest type that cannot overflow. Otherwise each
variable's field has its own unit, which gives it 62 bits: more than a float64 holds.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchopt.annealing.schedules import Floats
from torchopt.problems.binary.form import QuadraticForm
from torchopt.problems.binary.graph import has_cycle, uncoupled_runs
from torchopt.problems.binary.moves import GROUP, Flips, Float32Flips
from torchopt.problems.binary.terms import row_blocks

ROW_BYTES = 72  # a CPU adds up about this much of a dense row in the time of one scattered entry


class FlipTables:
    """Holds a quadratic form as the integer tables that the flip kernels read.

    Variables are reordered into *sites*. An extra site, which costs infinity, is the null move.
    """

    def __init__(self, form: QuadraticForm) -> None:
        self.size = size = len(form.linear)
        self.form = form
        order, run_ends = uncoupled_runs(form.couplings)
        places = np.empty(size, np.int32)
        places[order] = np.arange(size)
        self.order, self.places = torch.from_numpy(order), torch.from_numpy(places)
        self.run_length = size / int(np.count_nonzero(run_ends == np.arange(1, size + 1)))
        self.has_cycle = not form.is_dense and has_cycle(form.couplings)

        if form.is_dense:
            starts, columns, weights = size * np.arange(size + 1), order[:1], form.couplings
        else:
            self.rows = rows = form.couplings[order][:, order]
            rows.sort_indices()
            starts, columns, weights = _padded(rows.indptr, rows.indices, rows.data)
        self.degree = weights.size / size
        linear, bounds = form.linear[order], form.field_bounds()[order]
        scales, dtype = _scales(weights, linear, bounds)
        targets = scales if form.is_dense else np.append(scales, 0.0)[columns]
        weights = _doubled_integers(weights, targets, dtype).ravel()
        if dtype == np.int16 and max(weights.max(), -weights.min()) < 2**7:
            weights = weights.astype(np.int8)

        fields = _doubled_integers(linear, scales, dtype)
        self.all_clear = torch.from_numpy(np.append(fields, dtype(2)))
        largest = (bounds * scales).max()
        fits_float32 = dtype != np.int64 and largest < 2**24 and 1e-15 < scales[0] < 1e15
        units = np.append(1 / scales, np.inf).astype(np.float32 if fits_float32 else np.float64)
        kind: Any = Float32Flips if fits_float32 else Flips
        self.moves: Flips = kind(
            starts=torch.from_numpy(starts),
            columns=torch.from_numpy(columns.astype(np.int32, copy=False)),
            weights=torch.from_numpy(weights),
            units=torch.from_numpy(units),
            run_ends=torch.from_numpy(run_ends.astype(np.int32)),
            is_sparse=int(not form.is_dense),
        )

    def cpu_moves(self) -> Flips:
        """Return the moves for a CPU, with the rows made dense if that is faster there."""
        size = self.size
        starts, columns, weights = (part.numpy() for part in self.moves[:3])
        row_bytes = size * (weights.itemsize + self.all_clear.itemsize)
        if not self.moves.is_sparse or row_bytes > ROW_BYTES * self.degree:
            return self.moves
        table = np.zeros((size, size + 1), weights.dtype)
        table[np.arange(size).repeat(np.diff(starts)), columns] = weights
        return self.moves._replace(
            starts=torch.from_numpy(size * np.arange(size + 1)),
            weights=torch.from_numpy(table[:, :size].ravel()),
            is_sparse=0,
        )


def _padded(starts: Any, columns: Any, weights: Floats) -> tuple[Any, Any, Floats]:
    """Fill each sparse row up to whole groups, with zeros for the null site."""
    lengths = np.diff(starts)
    filled = np.append(0, (-(-lengths // GROUP) * GROUP).cumsum())
    total = max(filled[-1], 1)  # an empty tensor has no address to give a GPU
    stretches = np.stack([lengths, -lengths % GROUP], 1).ravel()
    real = np.resize(np.tile([True, False], len(lengths)).repeat(stretches), total)
    all_columns, all_weights = np.full(total, len(lengths), np.int32), np.zeros(total)
    all_columns[real], all_weights[real] = columns, weights
    return filled, all_columns, all_weights


def _scales(weights: Floats, linear: Floats, bounds: Floats) -> tuple[Floats, Any]:
    """Return the power of two that scales each field to an integer, and a type for the state.

    The state spends two bits on the field's sign and the variable.
    """
    magnitudes = np.frexp(bounds * (1 + 1e-9))[1]  # with room for rounding each weight up
    magnitudes = magnitudes.clip(-960)  # so that the scales are finite
    common, used = 2.0 ** (30 - int(magnitudes.max())), 2**30
    for values in (linear, *(weights[some] for some in row_blocks(weights))):
        whole = (values * common).astype(np.int32)
        if (whole * (1 / common) != values).any():
            return np.ldexp(1.0, 62 - magnitudes), np.int64
        used |= int(np.bitwise_or.reduce(whole, axis=None))
    step = used & -used
    return np.full(len(bounds), common / step), np.int16 if step >= 2**16 else np.int32


def _doubled_integers(values: Floats, scales: Floats, dtype: Any) -> NDArray[Any]:
    integers, scales = np.empty(values.shape, dtype), np.broadcast_to(scales, values.shape)
    for some in row_blocks(values):
        integers[some] = 2 * np.rint(values[some] * scales[some])
    return integers
