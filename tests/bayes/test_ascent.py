from functools import partial

import torch

from tests.bayes.examples import uniform
from torchopt.bayes.models.ascent import ascend, with_gradient
from torchopt.bayes.search.rprop import climb
from torchopt.bayes.space.domain import Domain


def valley(points):
    """Return a curved ridge whose peak in the unit square is at (0.8, 0.64)."""
    x, y = points.unbind(-1)
    return -((x - 0.8) ** 2) - 30 * (y - x * x) ** 2


def test_every_member_reaches_the_peak_whatever_its_neighbours_do():
    starts, box = uniform(20, 2), Domain.unit(2)
    starts[7] = torch.nan
    radius = torch.full((20,), 0.1, dtype=torch.float64)
    found, _ = ascend(with_gradient(valley), starts, box, radius, 100, 1e-14)
    alone, _ = ascend(with_gradient(valley), starts[:1], box, radius[:1], 100, 1e-14)
    assert torch.allclose(found[torch.arange(20) != 7], found.new_tensor([0.8, 0.64]), atol=1e-5)
    assert torch.allclose(found[0], alone[0], rtol=0, atol=1e-12)


def test_a_peak_on_a_wall_is_reached():
    box, radius = Domain.unit(2), torch.full((10,), 0.1, dtype=torch.float64)
    box.high[0] = 0.5
    found, _ = ascend(with_gradient(valley), uniform(10, 2) / 2, box, radius, 100, 1e-14)
    assert torch.allclose(found, found.new_tensor([0.5, 0.25]), atol=1e-5)


def score(peaks, weights, points):
    return -(points - peaks).square().sum(-1) @ weights


def test_climbing_ignores_the_weights_of_the_points():
    peaks, weights = uniform(3, 2, seed=1), torch.tensor([1, 1e-3, 1e-6], dtype=torch.float64)
    objective = partial(score, peaks, weights)
    found, _ = climb(objective, uniform(4, 3, 2), Domain.unit(2), torch.full((4, 3, 1), 0.05), 60)
    assert torch.allclose(found, peaks, atol=1e-3)
