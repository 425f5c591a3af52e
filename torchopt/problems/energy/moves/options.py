"""Describe the types of move that a state offers."""

from dataclasses import dataclass, field

import numpy as np

from torchopt.kernels.lanes import Array

# What a move does to its site and, for most actions, to a second site called its partner.
RELABEL = 0  # take a uniform other label
CLOSE_LABEL = 1  # take a label whose coordinates are close to the present one's
COPY = 2  # take the partner's value
SWAP = 3
BOUNDED_SWAP = 4  # swap, unless that would take either site out of its bounds
REVERSE = 5  # reverse the sites from this one to the partner
INSERT = 6  # take this value, or a block of values that starts with it, to the partner's place
STEP = 7  # add a random amount
DOUBLE_STEP = 8  # add independent amounts to both
TRANSFER = 9  # add an amount, and take it from the partner
SHUFFLE = 10  # put the site's whole line in a random order

# How the partner is found. An entry's line is `first` to `first + length`.
FROM_LIST = 0  # uniformly from that part of `partners`
IN_LINE = 1  # uniformly from those sites
NEARBY = 2  # within `width` places, in those sites
CLOSE_VALUE = 3  # where a value close to the site's own is, in those sites

NULL_ODDS = 1 / 15  # of keeping a label: flips made in turn would otherwise cycle on a plateau


def _nothing() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Option:
    """One type of move on some sites.

    Attributes:
        name: What the move is called in reports.
        action: What it does; one of the constants above.
        entries: `[count, 3]`, with a row for each site at which a move can start: the site, and
            the `first` and `length` of its line. For `RELABEL` these are its least label and its
            number of labels.
        search: How it finds a partner; one of the constants above.
        partners: The sites that the lines of `FROM_LIST` refer to.
        close: `[values, count]`, the values that are close to each value.
        lines: `[lines, length]`, the sites among which `CLOSE_VALUE` looks a value up.
        scattered: If given, a segment's entries refer to places in this list of sites.
        width: The gap between labels for `RELABEL`, and the farthest partner for `NEARBY`.
        block: The most values that `INSERT` moves together. Above 1, it moves at least 2.
        parameter: For `RELABEL`, the chance of keeping the label against that of taking one given
            other. For `CLOSE_VALUE`, the chance that the partner is the site beside that value. For
            a step, a factor on its size.
        share: Its first share of the steps, relative to the other options.
    """

    name: str
    action: int
    entries: Array
    search: int = FROM_LIST
    partners: Array = field(default_factory=_nothing)
    close: Array = field(default_factory=_nothing)
    lines: Array = field(default_factory=_nothing)
    scattered: Array = field(default_factory=_nothing)
    width: int = 1
    block: int = 1
    parameter: float = 0.0
    share: float = 1.0

    @property
    def can_move(self) -> bool:
        """Whether any of its sites has something to change to."""
        sites, first, length = self.entries.T
        has_one_other = self.partners[first] != sites if self.partners.size else False
        return bool(((length > 1) | has_one_other).any())

    @property
    def move_count(self) -> float:
        """About how many different moves it offers in one state."""
        if self.action in (STEP, DOUBLE_STEP, TRANSFER):
            return 8.0 * len(self.entries)
        if self.close.size or self.search == NEARBY:
            return len(self.entries) * (self.close.shape[1] if self.close.size else self.width)
        lengths = self.entries[:, 2].astype(float)
        return (lengths - 1).clip(1).sum() if self.action == RELABEL else lengths.sum() / 2


def entries_of(sites: Array, first: Array | int, length: Array | int) -> Array:
    """Return the rows of `Option.entries`, in the order of their sites."""
    rows = np.stack(np.broadcast_arrays(sites, first, length), -1).reshape(-1, 3).astype(np.int64)
    return rows[rows[:, 0].argsort(kind="stable")]


def lines_along(sites: Array, dim: int | None) -> Array:
    """Return `[lines, length]`: the lines of an array along `dim`, or all of it as one line."""
    if dim is None or not sites.ndim:
        return sites.reshape(1, -1)
    return np.moveaxis(sites, dim, -1).reshape(-1, sites.shape[dim])


def within_lines(lines: Array, is_free: Array | None = None) -> dict[str, Array]:
    """Return an option's `entries` and `partners`, for pairs of free sites on one line."""
    is_free = np.ones(lines.shape, bool) if is_free is None else is_free
    partners, lengths = lines[is_free], is_free.sum(1)
    firsts = (lengths.cumsum() - lengths).repeat(lengths)
    return {"entries": entries_of(partners, firsts, lengths.repeat(lengths)), "partners": partners}


def along_edges(edges: Array, free_sites: Array) -> dict[str, Array]:
    """Return an option's `entries` and `partners`, for a free site and one that it touches."""
    tails, heads = np.concatenate([edges, edges[:, ::-1]]).T
    order = tails.argsort(kind="stable")
    sites, firsts, degrees = np.unique(tails[order], return_index=True, return_counts=True)
    entries = entries_of(sites, firsts, degrees)
    return {"entries": entries[np.isin(sites, free_sites)], "partners": heads[order]}


def within_runs(lines: Array, is_free: Array) -> Array:
    """Return an option's `entries`, for unbroken runs of free sites in lines of adjacent sites."""
    continues = np.pad(is_free[:, :-1], ((0, 0), (1, 0)))
    sites, starts_run = lines[is_free], ~continues[is_free]
    run = starts_run.cumsum() - 1
    return entries_of(sites, sites[starts_run][run], np.bincount(run)[run])


def closest_values(coordinates: Array, candidates: Array, count: int) -> Array:
    """Return `[values, count]`: for each value, the nearest other values among `candidates`."""
    from scipy.spatial import KDTree

    ranks = list(range(1, count + 2))
    found = candidates[KDTree(coordinates[candidates]).query(coordinates, ranks)[1]]
    is_itself = found == np.arange(len(found))[:, None]
    return np.take_along_axis(found, is_itself.argsort(1, kind="stable"), 1)[:, :count]


def mutual(close: Array) -> Array:
    """Replace each close value that does not list this one in return by this value itself."""
    own = np.arange(len(close))[:, None]
    return np.where(np.isin(close * len(close) + own, own * len(close) + close), close, own)
