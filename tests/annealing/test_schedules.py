import math

import numpy as np
import pytest

import torchopt as to
from torchopt.annealing.schedules import Constant, Geometric, Linear, Logarithmic


def temperatures(schedule, steps=5):
    """Those of each step: a run this short launches them one at a time."""
    options = {"steps": steps, "chains": 1, "schedule": schedule}
    return to.anneal(to.TSP.random(20, 0), **options).history.temperature[1:].tolist()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Geometric(16, 1), [16, 8, 4, 2, 1]),
        (Linear(8, 0), [8, 6, 4, 2, 0]),
        (Logarithmic(3), [3 / math.log(n) for n in range(2, 7)]),
        (Constant(2), [2] * 5),
        (0, [0] * 5),
        (lambda progress: 1 + progress, [1, 1.25, 1.5, 1.75, 2]),
    ],
)
def test_each_step_has_its_temperature(schedule, expected):
    assert temperatures(schedule) == pytest.approx(expected)


def test_the_logarithmic_schedule_does_not_cool_to_fit_the_budget():
    assert temperatures(Logarithmic(3), steps=20)[:5] == temperatures(Logarithmic(3))


@pytest.mark.parametrize("name", ["geometric", "linear", "logarithmic", "constant"])
def test_default_temperatures_follow_the_scale_of_the_problem(name):
    points = np.random.default_rng(0).random((50, 2))
    small, large = (
        to.anneal(to.TSP(points * scale), steps=9, chains=1, schedule=name) for scale in (1, 1e6)
    )
    assert large.history.temperature[1:] == pytest.approx(1e6 * small.history.temperature[1:])
    assert large.schedule.is_complete


def test_a_half_given_ramp_never_heats():
    assert Geometric(start=0.5).fitted(10, 1) == Geometric(0.5, 0.5)
    assert Linear(end=20).fitted(10, 1) == Linear(20, 20)


@pytest.mark.parametrize(
    "make", [lambda: Geometric(1, 0), lambda: Linear(-1), lambda: Constant(math.nan)]
)
def test_impossible_temperatures_are_refused(make):
    with pytest.raises(to.InputError, match="temperature"):
        make()
