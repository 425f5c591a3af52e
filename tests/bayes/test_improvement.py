import mpmath
import pytest
import torch

from torchopt.bayes.acquisitions.normal import expected_improvement, log_expected_improvement
from torchopt.bayes.models.fantasies import draw_fantasies


@pytest.mark.parametrize("u", [-1e9, -1e4, -501, -499, -40, -5, -1, 0, 0.3, 6, 50, 1e6])
def test_log_ei_and_its_slope_match_high_precision(u):
    with mpmath.workdps(80):
        h = mpmath.npdf(u) + u * mpmath.ncdf(u)
        value, slope = float(mpmath.log(2 * h)), float(mpmath.ncdf(u) / h / 2)
    gain = torch.tensor(2.0 * u, dtype=torch.float64, requires_grad=True)
    result = log_expected_improvement(gain, torch.tensor(2.0, dtype=torch.float64))
    result.backward()
    assert result.item() == pytest.approx(value, rel=1e-12)
    assert gain.grad.item() == pytest.approx(slope, rel=1e-9)


def test_plain_ei_agrees_until_it_underflows():
    gain = torch.linspace(-30, 30, 601, dtype=torch.float64)
    sd = torch.ones_like(gain)
    assert torch.allclose(expected_improvement(gain, sd).log(), log_expected_improvement(gain, sd))


@pytest.mark.parametrize("seed", range(3))
def test_fantasies_integrate_a_kink_in_the_tail(seed):
    nodes, weights = draw_fantasies(64, torch.Generator().manual_seed(seed))
    exact = expected_improvement(*torch.tensor([-2.0, 1.0], dtype=torch.float64))
    assert (nodes - 2).relu() @ weights == pytest.approx(exact.item(), rel=0.02)
    assert nodes.square() @ weights == pytest.approx(1, rel=1e-4)
