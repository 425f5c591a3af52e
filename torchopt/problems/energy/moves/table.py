"""Pack a state's options into the arrays that `drawing` reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from torchopt.compiler import changes
from torchopt.kernels.lanes import Array
from torchopt.problems.energy.moves import options as actions
from torchopt.problems.energy.moves.adaptation import FIRST_REACH, LEAST_REACH, LEAST_WHOLE_REACH
from torchopt.problems.energy.moves.options import CLOSE_VALUE, FROM_LIST, Option

ACTION, SEARCH, WIDTH, BLOCK, CLOSE, IS_WHOLE = range(6)  # an option's settings
FIRST_ENTRY, ENTRY_COUNT, IS_REGULAR, SCATTERED = range(6, 10)  # and where its data is
STEPS = actions.STEP, actions.DOUBLE_STEP, actions.TRANSFER
CHANGES = {
    actions.RELABEL: changes.ONE,
    actions.CLOSE_LABEL: changes.ONE,
    actions.COPY: changes.ONE,
    actions.STEP: changes.ONE,
    actions.SWAP: changes.TWO,
    actions.BOUNDED_SWAP: changes.TWO,
    actions.DOUBLE_STEP: changes.TWO,
    actions.TRANSFER: changes.TWO,
    actions.REVERSE: changes.REVERSAL,
    actions.INSERT: changes.ROTATION,
    actions.SHUFFLE: changes.LISTED,
}


class Bounds(NamedTuple):
    """The least and the greatest value of each site, and whether it holds whole numbers."""

    low: Array
    high: Array
    is_whole: Array


class Arrays(NamedTuple):
    """The data that all chains share."""

    options: Array  # a row for each, with the columns that are named above; -1 for no list
    parameters: Array  # of each option
    entries: Array  # [entries, 4]: site, first, length, and a cell of `positions` or `reach`
    lists: Array  # all the options' partners, close values and scattered sites
    bounds: Array  # [sites, 2]
    lookups: Array  # for each site, where its line starts in `positions`; or -1
    exact: bool  # then each move is as likely as its reverse, and nothing adapts


class MoveTable:
    """All the options of one problem.

    Each chain also has two arrays of its own. `positions` tells where each value is, for the
    options that look values up. `reach` holds the typical size of each step at each site.
    """

    def __init__(self, options: Sequence[Option], bounds: Bounds, exact: bool) -> None:
        self.options, self.bounds, self.exact = options, bounds, exact
        self.names = [option.name for option in options]
        shares = np.array([option.share for option in options])
        self.shares = shares / shares.sum()
        self.count = max(max(option.move_count for option in options), 1.0)
        # The chance that the thermostat counts an option's uphill move. Those to close values stay
        # acceptable when the rest are long frozen, which would have it cool too soon.
        parts = [option.move_count / self.count if option.close.size else 1.0 for option in options]
        self.counted = np.sqrt(parts)
        kinds = {changes.LISTED if o.scattered.size else CHANGES[o.action] for o in options}
        gaps = [option.width for option in options if option.action == actions.RELABEL]
        is_uniform = (np.abs(bounds[:2]) == 1).all() and not any(o.action in STEPS for o in options)
        spacing = min(gaps, default=1) if is_uniform else 1
        self.domain = changes.Domain(*bounds, frozenset(kinds), spacing)
        self.position_count, self.first_reach = 0, np.zeros(0)
        self._lookups = np.full(len(bounds.low), -1)
        self._lists, self._entries = [np.zeros(1, np.int64)], [np.zeros((0, 4), np.int64)]
        rows = [self._add(option) for option in options]
        self.arrays = Arrays(
            _tensor(rows, np.int64),
            _tensor([option.parameter for option in options], np.float64),
            _tensor(np.concatenate(self._entries), np.int32),
            _tensor(np.concatenate(self._lists), np.int32),
            _tensor(np.stack(bounds[:2], 1), np.float64),
            _tensor(self._lookups, np.int32),
            exact,
        )

    def _add(self, option: Option) -> list[int]:
        """Store an option's entries and lists, and return its row of `Arrays.options`."""
        sites, first, length = option.entries.T
        if option.search == FROM_LIST and option.partners.size:
            first = first + self._store(option.partners)
        cells = np.zeros_like(sites)
        if option.action in STEPS:
            cells = self._reach_cells(sites)
        elif option.search == CLOSE_VALUE:
            cells = self._position_cells(option)[sites]
        first_entry = sum(map(len, self._entries))
        self._entries.append(np.stack([sites, first, length, cells], 1))
        width = option.close.shape[1] if option.close.size else option.width
        close, scattered = self._store(option.close), self._store(option.scattered)
        is_whole = int(self.bounds.is_whole[sites[0]])
        settings = [option.action, option.search, width, option.block, close, is_whole]
        is_regular = (np.diff(self._entries[-1], axis=0) == [1, 0, 0, 0]).all()
        return [*settings, first_entry, len(sites), int(is_regular), scattered]

    def _store(self, values: Array) -> int:
        """Append to `Arrays.lists`, and return where the values start."""
        self._lists.append(values.ravel())
        return sum(map(len, self._lists[:-1])) if values.size else -1

    def _reach_cells(self, sites: Array) -> Array:
        """Give all sites from the first to the last cells of `reach`, and return these sites'."""
        low, high, is_whole = (part[sites[0] : sites[-1] + 1] for part in self.bounds)
        least = np.where(is_whole, LEAST_WHOLE_REACH, LEAST_REACH * (high - low))
        start = len(self.first_reach)
        self.first_reach = np.append(self.first_reach, least.clip(FIRST_REACH * (high - low)))
        return start + sites - sites[0]

    def _position_cells(self, option: Option) -> Array:
        """Give each of the option's lines a part of `positions`, unless it has one."""
        if self._lookups[option.lines[0, 0]] < 0:
            starts = len(option.close) * np.arange(len(option.lines))
            self._lookups[option.lines] = self.position_count + starts[:, None]
            self.position_count += len(option.close) * len(option.lines)
        return self._lookups


def _tensor(values: Array, dtype: type) -> torch.Tensor:
    return torch.from_numpy(np.array(values, dtype, order="C"))
