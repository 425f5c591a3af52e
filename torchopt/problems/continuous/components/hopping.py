"""Basin hopping (Wales and Doye, 1997): Metropolis chains whose states are local minima.

A hop is a random kick and a descent. Several are under way for each chain, all in one batch, and
each is judged as soon as it ends. The temperature follows the median rise from one minimum to the
next, which neither the energies of kicked points nor a few huge minima can move.
"""

import math

import numpy as np

from torchopt.problems.continuous.components.base import Component
from torchopt.problems.continuous.components.lbfgs import Descents
from torchopt.problems.continuous.minima import SAME
from torchopt.problems.continuous.objective import Objective

PAIRS = 8
MOST_HOPS, HOPS_A_CHAIN = 32, 8  # under way at once
WARMTH = 0.2  # the temperature, over the median rise
RETURNS = 0.3  # the share of shakes that should fall back into the same basin
HORIZON = 30  # iterations; a descent ends when its pace would change nothing within them

# The kinds of kick, which are drawn as often as they succeed. The first two shake every variable.
# A squeeze then descends with a pull to the centre before it descends freely, which leads clusters
# to compact shapes (Doye, 2000). The others draw afresh one variable, three in a row, as are an
# atom's position or a peak's shape, or all of them.
SHAKE, SQUEEZE, ONE, THREE, ALL = KINDS = range(5)


class BasinHopping(Component):
    """Kicks each chain's minimum, descends, and accepts the new minimum by the Metropolis rule."""

    name = "basin hopping"

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.descents = Descents.empty(0, PAIRS, 0)
        self.reach, self.temperature = 0.1, 0.0  # a shake's reach is a share of the box's width
        self.rises = np.zeros(0)  # the latest
        self.tries, self.wins = np.ones((2, len(KINDS)))  # fading counts
        self.follows = False  # whether its record builds on another component's
        self.allowed = 1.0  # the fading share of kicks that land where the function is finite

    @property
    def has_work(self) -> bool:
        return self._objective.affords_gradients

    def advance(self) -> None:
        objective = self._objective
        if not len(self.descents.points):
            self._begin()
        descents = self.descents
        descents.iterate(objective)
        # The Metropolis threshold is drawn first, so a hop that cannot meet it is cut short.
        matters = np.fmax(descents.values - self.thresholds, 0.05 * self.temperature)
        matters[descents.values <= objective.best_value] *= 1e-6
        matters[descents.pulls > 0] = self.temperature
        over = (HORIZON * descents.gains < matters) | descents.stuck
        for row in (over | (descents.ages > 100 + 4 * objective.size)).nonzero()[0].tolist():
            if descents.pulls[row]:
                descents.pulls[row] = 0.0
                descents.refresh(row, self.reach / 2)
            else:
                self._judge(row)
                self._kick(row)

    def forget(self) -> None:
        super().forget()
        self.descents = Descents.empty(0, PAIRS, 0)

    def follow(self, rival: Component) -> None:
        """Move the chains to the best point, if `rival` has found a lower one than hopping has."""
        has_hopped = len(self.rises) and len(self.descents.points)
        if has_hopped and rival.record + self._tolerance(rival.record) < self.record:
            self.record, self.follows = self._objective.best_value, True
            self._move_to_best(slice(None))

    def _begin(self) -> None:
        objective = self._objective
        rows = objective.meter.batch
        rows = max(rows, HOPS_A_CHAIN) if objective.has_autograd else rows // (1 + objective.size)
        rows = max(min(rows, objective.meter.most_rows // (4 * PAIRS), MOST_HOPS), 1)
        pairs = PAIRS if objective.has_autograd else min(2 * objective.size + PAIRS, 64)
        chains = -(-rows // HOPS_A_CHAIN)
        self.descents = Descents.empty(rows, pairs, objective.size)
        self.minima, self.values = np.zeros((chains, objective.size)), np.full(chains, math.inf)
        self.lows, self.stalls = self.values.copy(), np.zeros(chains, np.int64)
        self.origins, self.allowances, self.thresholds = np.zeros((3, rows))
        self.kinds = np.zeros(rows, np.int64)
        for row in range(rows):
            self._kick(row)

    def _judge(self, row: int) -> None:
        """Accept or refuse the minimum at which the hop in `row` has ended."""
        chain, point = row % len(self.values), self.descents.points[row]
        value, current = float(self.descents.values[row]), float(self.values[chain])
        tolerance = self._tolerance(value)
        self._adapt_kicks(row, value, tolerance)
        if tolerance < value - current < math.inf:
            self.rises = np.append(self.rises[-63:], value - current)
            self.temperature = WARMTH * float(np.sort(self.rises)[len(self.rises) // 2])
        if (np.abs(point - self.minima[chain]) > SAME * self._objective.width).any():
            self._objective.minima.append((point.copy(), value))
        if value < current + self.allowances[row]:
            self.minima[chain], self.values[chain] = point, value
        self._restart_if_stalled(chain, value, tolerance)

    def _adapt_kicks(self, row: int, value: float, tolerance: float) -> None:
        """Record whether a hop succeeded, to adapt the choice and the size of later kicks."""
        self.allowed += 0.02 * ((value < math.inf) - self.allowed)
        if self.origins[row] < math.inf:
            kind, moved = self.kinds[row], not abs(value - self.origins[row]) <= tolerance
            self.tries *= 0.995
            self.wins *= 0.995
            self.tries[kind] += 1
            self.wins[kind] += moved and value < self.origins[row]
            if kind == SHAKE:
                self.reach = min(self.reach * math.exp(0.1 * (1 - moved - RETURNS)), 0.5)

    def _restart_if_stalled(self, chain: int, value: float, tolerance: float) -> None:
        """Start a chain afresh, in another funnel, once its hops have long found nothing lower."""
        self.stalls[chain] += 1
        if value < self.lows[chain] - tolerance:
            self.lows[chain], self.stalls[chain] = value, 0
        if self.stalls[chain] > 50 + 3 * self._objective.size:
            self.values[chain] = self.lows[chain] = math.inf
            if self.follows and self._random.random() < 0.7:
                self._move_to_best(chain)
            for other in range(chain, len(self.origins), len(self.values)):
                self._kick(other)

    def _move_to_best(self, chains: int | slice) -> None:
        self.minima[chains], value = self._objective.best
        self.values[chains], self.lows[chains], self.stalls[chains] = value, value, 0

    def _kick(self, row: int) -> None:
        objective, random, chain = self._objective, self._random, row % len(self.values)
        point, value = self.minima[chain].copy(), self.values[chain]
        edges = ((self.wins + 0.1) / (self.tries + 1)).cumsum()
        kind = ALL if value == math.inf else edges.searchsorted(random.random() * edges[-1])
        if kind in (SHAKE, SQUEEZE):
            point += self.reach * objective.width * random.uniform(-1, 1, len(point))
        else:
            count = 1 if kind == ONE else 3 if kind == THREE else len(point)
            first = count * random.integers(-(-len(point) // count))
            point[first : first + count] = objective.random_point()[first : first + count]
        self.kinds[row], self.origins[row] = kind, value
        self.allowances[row] = self.temperature * random.exponential()
        self.thresholds[row] = value + self.allowances[row]
        self.descents.restart(row, objective.snapped(point), self.reach / 2)
        stiffness = self.temperature / self.reach**2  # at which a shake's length costs one
        self.descents.pulls[row] = (kind == SQUEEZE) * stiffness * 8 ** random.random()

    def _tolerance(self, value: float) -> float:
        """Return the difference in value below which two minima are taken for one."""
        return 0.1 * self.temperature + 1e-7 * abs(value)
