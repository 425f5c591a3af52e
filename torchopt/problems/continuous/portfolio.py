"""Which component searches next."""

import math
import time
from contextlib import suppress

from torchopt.annealing.schedules import Floats
from torchopt.problems.continuous.components.base import Component, is_below
from torchopt.problems.continuous.components.chains import AnnealedChains, Stepper
from torchopt.problems.continuous.components.cma_es import CMAES
from torchopt.problems.continuous.components.coordinates import CoordinateSearch
from torchopt.problems.continuous.components.descent import Descent, LocalDescent
from torchopt.problems.continuous.components.hopping import BasinHopping
from torchopt.problems.continuous.components.landmarks import near_landmarks
from torchopt.problems.continuous.components.slsqp import MOST_VARIABLES, ConstrainedDescent
from torchopt.problems.continuous.objective import ExhaustedError, Objective
from torchopt.problems.continuous.saved import Saved

FRUGAL = 1000  # evaluations a variable, within which they count as effort even if they are quick
EVALUATION_SECONDS = 1e-5  # what one then counts for
AMPLE = 20_000  # evaluations a variable, in a budget that gives the annealed chains time to cool


class Portfolio(Saved):
    """Gives each component effort in proportion to a weight, which follows its success."""

    def __init__(self, objective: Objective, step: Stepper, descends: bool) -> None:
        self._objective = objective
        self.chains, self.cma_es = AnnealedChains(objective, step), CMAES(objective)
        self.coordinates = CoordinateSearch(objective)
        self.descent: Descent | None = None
        self.hopping: BasinHopping | None = None
        if descends and len(objective.smooth):
            if objective.violations is None:
                self.descent, self.hopping = LocalDescent(objective), BasinHopping(objective)
            elif len(objective.smooth) <= MOST_VARIABLES:
                self.descent = ConstrainedDescent(objective)
        self._others = [part for part in self.components if part is not self.descent]
        self._is_fixed = not objective.width.any()
        self.now = 0.0  # when the latest turn was due

    @property
    def components(self) -> list[Component]:
        every = self.descent, self.cma_es, self.coordinates, self.hopping, self.chains
        return [component for component in every if component is not None]

    @property
    def _is_rugged(self) -> bool:
        return self.coordinates.crossings > 2

    def advance(self) -> None:
        objective = self._objective
        if objective.best_value == math.inf or self._is_fixed:
            with suppress(ExhaustedError):
                objective(near_landmarks(objective))
            return
        ready: list[Component] = [self.cma_es, self.coordinates, self.chains]
        if self.descent and objective.affords_gradients:
            ready = [self.descent, *self._others] if self.descent.has_work else self._others
        component = min(ready, key=lambda part: part.due)
        started, descent = time.perf_counter(), self.descent
        was_promising = component is descent and descent.is_promising and not self._is_rugged
        cost = float(max(self._take_turn(component), 1))
        if objective.meter.is_timed:
            cost *= objective.meter.count < FRUGAL * objective.size
            cost += (time.perf_counter() - started) / EVALUATION_SECONDS
        if was_promising and isinstance(descent, LocalDescent) and descent.has_slowed:
            self.cma_es.take_over(descent.spread())
        if self.hopping and component in (self.cma_es, self.chains):
            self.hopping.follow(component)
        self.now = max(self.now, component.due)
        component.due = self.now + cost / self._weight(component)

    def descend(self, most: float, start: Floats | None = None) -> None:
        """Descend to the end, or for `most` evaluations. By default, from the best point."""
        objective, descent = self._objective, self.descent
        if descent is None or objective.best_value == math.inf:
            return
        if start is not None or objective.best_value < descent.settled:
            descent.restart(objective.best_point if start is None else start)
        while descent.is_running and most > 0:
            if objective.is_exhausted or not objective.affords_gradients:
                return
            most -= max(self._take_turn(descent), 1)

    def forget(self) -> None:
        """The function has changed, so no record stands."""
        for component in self.components:
            component.forget()

    def _take_turn(self, component: Component) -> int:
        """Return the evaluations that it made."""
        objective = self._objective
        before, objective.lowest = objective.meter.count, math.inf
        with suppress(ExhaustedError):
            component.advance()
        if is_below(objective.lowest, component.record):
            component.improved_at = objective.meter.count
        component.record = min(component.record, objective.lowest)
        component.evaluations += objective.meter.count - before
        return objective.meter.count - before

    def _weight(self, component: Component) -> float:
        objective, cma_es = self._objective, self.cma_es
        if self.descent and component is self.descent and self.descent.is_promising:
            return 3.0
        if cma_es.is_promising and not (objective.has_autograd or self._is_rugged):
            return 1.0 if component is cma_es else 0.03
        if component is self.descent:
            return 0.3 if self.hopping is None else 0.1 if objective.has_autograd else 0.04
        if component is self.coordinates:
            return max(self.coordinates.promise, 0.02)
        return self._usual_weight(component) * self._standing(component)

    def _usual_weight(self, search: Component) -> float:
        """Hopping does the chains' job better with autograd, or if they have no time to cool."""
        objective = self._objective
        ample = min(objective.meter.expected / (AMPLE * objective.size), 1.0)
        chains = 0.1 if objective.has_autograd else max(ample, 0.1)
        if self.hopping and search is self.hopping:
            # Once CMA-ES has had time for a valley, a short search needs many basins tried. That
            # is hopping's job, if there are few enough variables for differences to be cheap.
            is_due = objective.size <= 20 and objective.meter.count > FRUGAL * objective.size
            weight = 1.0 if objective.has_autograd else min(0.55 / chains, 5.0 if is_due else 1.0)
            return weight * max(self.hopping.allowed, 0.03)
        return chains if search is self.chains else 0.7 if objective.has_autograd else 1.0

    def _standing(self, search: Component) -> float:
        """1 for a global search that leads and improves, and at least a quarter."""
        rivals: list[Component] = [self.cma_es, self.chains]
        if self.hopping and not self.hopping.follows:
            rivals.append(self.hopping)
        if search in rivals and not any(is_below(rival.record, search.record) for rival in rivals):
            if 3 * search.improved_at > self._objective.meter.count:
                return 1.0
            if self._objective.has_autograd:  # on a cluster, new records are far apart
                return 0.5
        return 0.5 if search is self.cma_es and self.cma_es.has_more_to_show else 0.25
