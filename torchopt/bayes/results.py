"""What an optimiser predicts and recommends."""

from typing import Any, NamedTuple, Self

from torchopt.bayes.space import Point


class Estimate(NamedTuple):
    """A predicted outcome: numbers for one point, and arrays for a table of points.

    Attributes:
        mean: The prediction, in the outcome's units.
        low: The lower end of its interval.
        high: The upper end. The interval is for the mean outcome, not for the result of one run.
    """

    mean: Any
    low: Any
    high: Any


class _PredictedPoint(NamedTuple):
    point: Point
    mean: float
    low: float
    high: float


class Recommendation(_PredictedPoint):
    """The point to use, with its predicted outcome. It unpacks as `(point, mean, low, high)`.

    Attributes:
        point: The value of each parameter.
        mean: The predicted outcome, in its own units.
        low: The lower end of its interval.
        high: The upper end.
        chance: The probability that the point meets every limit, which is 1 if there are none.
    """

    chance: float

    def __new__(
        cls, point: Point, mean: float, low: float, high: float, chance: float = 1.0
    ) -> Self:
        self = super().__new__(cls, point, mean, low, high)
        self.chance = chance
        return self

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, chance={self.chance:.3g})"
