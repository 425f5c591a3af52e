"""This module finds a chain's communicating classes and their periods."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from torchopt.markov.linalg.matrices import sources, subgraph


@dataclass(frozen=True)
class CommunicatingClass:
    """A largest set of states that can all reach each other.

    Attributes:
        states: Their positions.
        closed: Whether the chain can never leave them.
        period: The greatest common divisor of the return times; 0 if a state can never recur.
    """

    states: list[int]
    closed: bool
    period: int


class Structure:
    """This holds a graph's communicating classes, numbered in the order of their first states."""

    def __init__(self, graph: sparse.csr_array) -> None:
        self.graph = graph
        _, labels = csgraph.connected_components(graph, connection="strong")
        firsts = np.unique(labels, return_index=True)[1]
        self.firsts = np.sort(firsts)
        self.labels = firsts.argsort().argsort()[labels]
        origin = self.labels[sources(graph)]
        self._inside = origin == self.labels[graph.indices]
        self.closed = np.bincount(origin[~self._inside], minlength=len(firsts)) == 0

    @cached_property
    def periods(self) -> np.ndarray:
        """Return each class's period, from how its edges change the breadth-first depth."""
        periods = np.zeros(len(self.firsts), np.int64)
        periods[self.labels[self.graph.diagonal() > 0]] = 1
        if not periods.all():
            inner = subgraph(self.graph, self._inside)
            depth = csgraph.dijkstra(inner, indices=self.firsts, unweighted=True, min_only=True)
            origin = sources(inner)
            lag = depth[origin] + 1 - depth[inner.indices]
            np.gcd.at(periods, self.labels[origin], lag.astype(np.int64))
        return periods

    def members(self) -> list[np.ndarray]:
        """Return the states of each class."""
        ends = np.bincount(self.labels).cumsum()
        return np.split(self.labels.argsort(kind="stable"), ends[:-1])

    def classes(self) -> list[CommunicatingClass]:
        facts = zip(self.members(), self.closed.tolist(), self.periods.tolist(), strict=True)
        return [CommunicatingClass(states.tolist(), *rest) for states, *rest in facts]

    def closed_counts(self, states: int) -> np.ndarray:
        """Count the closed classes of each chain in a batch of chains on `states` states."""
        return np.bincount(self.firsts[self.closed] // states)

    def chain_periods(self, states: int) -> np.ndarray:
        """Return the least common multiple of the periods of each chain's closed classes."""
        periods = np.ones(self.graph.shape[0] // states, np.int64)
        np.lcm.at(periods, self.firsts[self.closed] // states, self.periods[self.closed])
        return periods
