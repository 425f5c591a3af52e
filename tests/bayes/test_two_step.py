import pytest
import torch

from tests.bayes.examples import uniform
from torchopt.bayes.fantasies import draw_fantasies
from torchopt.bayes.improvement import expected_improvement
from torchopt.bayes.kernels import correlation
from torchopt.bayes.scan import scan_with_torch
from torchopt.bayes.two_step import REWARDS, Belief, TwoStep


def grid_beliefs(device="cpu", points=70):
    """Three members on a grid, of which three points were observed."""
    grid, seen = torch.linspace(0, 1, points, dtype=torch.float64)[:, None], [5, 30, 41]
    prior = correlation("matern52", grid, grid, 0.1)
    weights = torch.linalg.solve(prior[seen][:, seen], prior[seen])
    y = 3 * uniform(3, 3) - 1
    covariance = (prior - prior[:, seen] @ weights).repeat(3, 1, 1).to(device)
    gain = (y @ weights - y.amax(1, keepdim=True)).to(device)
    return Belief(gain, covariance.diagonal(0, 1, 2).clamp_min(1e-12)), covariance


def every_pair(belief, covariance, nodes, noise, raises):
    """EI [member, outer, fantasy, inner], with nothing searched."""
    slope = covariance / (belief.variance + noise).sqrt()[..., None]
    gain = belief.gain[:, None, None] + slope[:, :, None] * nodes[:, None]
    lift = raises * gain.diagonal(0, 1, 3).mT.relu()
    sd = (belief.variance[:, None] - slope**2).clamp_min(1e-26).sqrt()
    return expected_improvement(gain - lift[..., None], sd[:, :, None]), lift


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("reward", REWARDS)
def test_the_scan_finds_the_maximum_over_every_pair(reward, noise, device):
    belief, covariance = grid_beliefs(device)
    criterion = TwoStep(draw_fantasies(13, device=device), REWARDS[reward])
    nodes, weights = criterion.fantasies
    values, _ = every_pair(belief, covariance, nodes, noise, reward != "fixed_incumbent")
    expected = values.amax(-1) @ weights
    if reward == "total":
        expected += expected_improvement(belief.gain, belief.variance.sqrt())
    found, _ = criterion.on_finite_set(belief, belief, covariance, noise)
    assert torch.allclose(found, expected, rtol=2e-5)


def test_the_tensor_scan_agrees_in_small_chunks(monkeypatch, device):
    monkeypatch.setattr("torchopt.bayes.scan._CHUNK", 10_000)
    belief, covariance = grid_beliefs(device)
    nodes = draw_fantasies(8, device=device).nodes
    values, lift = every_pair(belief, covariance, nodes, 0.01, True)
    winners = scan_with_torch(*belief, covariance, (belief.variance + 0.01).sqrt(), nodes, lift)
    assert torch.allclose(values.gather(-1, winners[..., None])[..., 0], values.amax(-1))
