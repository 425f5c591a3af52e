"""What follows from which moves are possible: communicating classes and their periods."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from torchopt.markov.linalg.matrices import sources, subgraph


@dataclass(frozen=True)
class CommunicatingClass:
    """States that all lead to each other. The period is 0 for a state that can never recur."""

    states: list[int]
    closed: bool
    period: int


class Structure:
    """The communicating classes of a graph, numbered in order of their first state."""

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
        """The gcd, over each class's edges, of how far they depart from breadth-first order."""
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
        """The states of each class."""
        ends = np.bincount(self.labels).cumsum()
        return np.split(self.labels.argsort(kind="stable"), ends[:-1])

    def classes(self) -> list[CommunicatingClass]:
        facts = zip(self.members(), self.closed.tolist(), self.periods.tolist(), strict=True)
        return [CommunicatingClass(states.tolist(), *rest) for states, *rest in facts]

    def closed_counts(self, states: int) -> np.ndarray:
        """The number of closed classes in each chain of a batch of chains on `states` states."""
        return np.bincount(self.firsts[self.closed] // states)

    def chain_periods(self, states: int) -> np.ndarray:
        """The least common multiple of the periods of each chain's closed classes."""
        periods = np.ones(self.graph.shape[0] // states, np.int64)
        np.lcm.at(periods, self.firsts[self.closed] // states, self.periods[self.closed])
        return periods
