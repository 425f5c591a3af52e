"""The portfolio decides which component searches next."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from torchopt.problems.continuous.components import constrained, integers
from torchopt.problems.continuous.components.base import Component, is_below
from torchopt.problems.continuous.components.cma_es import CMAES
from torchopt.problems.continuous.components.coordinates import CoordinateSearch
from torchopt.problems.continuous.components.descent import Descent, LocalDescent
from torchopt.problems.continuous.components.hopping import BasinHopping
from torchopt.problems.continuous.components.integers import IntegerProgramming
from torchopt.problems.continuous.landmarks import near_landmarks
from torchopt.problems.continuous.objective import ExhaustedError, Objective
from torchopt.problems.continuous.saved import Saved

FRUGAL = 1000  # evaluations a variable, within which they count as effort even if they are quick
EVALUATION_SECONDS = 1e-5  # what one then counts for

# A smooth valley needs only the first descent, and a rough one only the first run of CMA-ES. While
# one of them may yet end the search, the others wait. With equal shares, valleys take three times
# the evaluations.
HEAD_START = 100.0  # the first descent's effort before any other turn, over its weight
FIRST_DESCENT, LATER_DESCENTS, SECOND, WAITING = 3.0, 0.1, 0.25, 0.03  # weights


class Portfolio(Saved):
    """Shares the effort among the components. The one whose turn is due first goes next."""

    def __init__(self, objective: Objective, polish: bool) -> None:
        self._objective, smooth = objective, len(objective.smooth)
        self.cma_es, self.coordinates = CMAES(objective), CoordinateSearch(objective)
        self.descent: Descent | None = None
        self.hopping: BasinHopping | None = None
        self.programming: IntegerProgramming | None = None
        if polish and objective.has_constraints:
            if 0 < smooth <= constrained.MOST_VARIABLES:
                self.descent = constrained.ConstrainedDescent(objective)
            if len(objective.integers) and objective.size <= integers.MOST_VARIABLES:
                self.programming = IntegerProgramming(objective)
        elif polish and smooth:
            self.descent, self.hopping = LocalDescent(objective), BasinHopping(objective)
        every = self.descent, self.cma_es, self.coordinates, self.hopping, self.programming
        self._components: list[Component] = [part for part in every if part is not None]
        if self.hopping:
            self.cma_es.due = self.coordinates.due = self.hopping.due = HEAD_START
        self._is_fixed = not objective.width.any()
        self.now = 0.0  # when the latest turn was due

    @property
    def components(self) -> list[Component]:
        return self._components

    @property
    def _is_rugged(self) -> bool:
        return self.coordinates.crossings > 2

    def advance(self) -> None:
        """Give one component a turn."""
        objective = self._objective
        if objective.best_value == math.inf or self._is_fixed:
            with suppress(ExhaustedError):
                objective(near_landmarks(objective))
            return
        ready = (part for part in self.components if part.has_work)
        component = min(ready, key=lambda part: part.due)
        started, descent = time.perf_counter(), self.descent
        was_promising = component is descent and descent.is_promising and not self._is_rugged
        cost = float(max(self._take_turn(component, component.advance), 1))
        if objective.meter.is_timed:
            cost *= objective.meter.count < FRUGAL * objective.size
            cost += (time.perf_counter() - started) / EVALUATION_SECONDS
        if was_promising and isinstance(descent, LocalDescent) and descent.has_slowed:
            self.cma_es.take_over(descent.spread())
        if self.hopping and component is self.cma_es:
            self.hopping.follow(component)
        self.now = max(self.now, component.due)
        component.due = self.now + cost / self._weight(component)

    def descend(self, most: float) -> None:
        """Refine the best point until that stops helping, or for `most` evaluations."""
        objective, descent = self._objective, self.descent
        if descent is None or objective.best_value == math.inf:
            return
        while not descent.is_polished and most > 0 and not objective.is_exhausted:
            most -= max(self._take_turn(descent, descent.polish), 1)

    def forget(self) -> None:
        """Drop every record, because the function has changed."""
        for component in self.components:
            component.forget()

    def _take_turn(self, component: Component, work: Callable[[], None]) -> int:
        """Advance a component, and return the number of evaluations that it made."""
        objective = self._objective
        before, objective.lowest = objective.meter.count, math.inf
        with suppress(ExhaustedError):
            work()
        component.record = min(component.record, objective.lowest)
        component.evaluations += objective.meter.count - before
        return objective.meter.count - before

    def _weight(self, component: Component) -> float:
        """Return the component's share of the effort. The usual share is 1."""
        objective, descent = self._objective, self.descent
        if isinstance(component, IntegerProgramming):
            return component.promise
        if descent and descent.is_promising:
            if component is descent:
                return FIRST_DESCENT
            if objective.has_constraints:
                return FIRST_DESCENT * WAITING
        if self._is_in_a_valley:
            return 1.0 if component is self.cma_es else WAITING
        if component is self.coordinates:
            return max(self.coordinates.promise, WAITING)
        if self.hopping is None:
            return SECOND if component is descent else 1.0
        if component is descent:
            return LATER_DESCENTS
        is_lower = is_below(self.hopping.record, self.cma_es.record)
        hopping_leads = is_lower and not self.hopping.follows
        if component is self.hopping:
            return (1.0 if hopping_leads else SECOND) * max(self.hopping.allowed, WAITING)
        return SECOND if hopping_leads else 1.0

    @property
    def _is_in_a_valley(self) -> bool:
        """Whether the first run of CMA-ES may yet solve the problem alone."""
        has_rival = self._objective.has_autograd or self._is_rugged or self.programming
        return self.cma_es.is_promising and not has_rival
