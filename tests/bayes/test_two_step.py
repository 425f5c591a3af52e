import pytest
import torch

from tests.bayes.examples import plain_model, uniform
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.lookahead import Lookahead
from torchopt.bayes.acquisitions.normal import expected_improvement
from torchopt.bayes.acquisitions.two_step import REWARDS, Belief, TwoStep
from torchopt.bayes.models.adapters import exact_posterior
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.bayes.models.kernels import build_kernel
from torchopt.bayes.search.maximize import maximize
from torchopt.bayes.space.domain import Domain


def grid_beliefs(device="cpu", points=70):
    """Return three posteriors on a grid, of which three points were observed."""
    grid, seen = torch.linspace(0, 1, points, dtype=torch.float64)[:, None], [5, 30, 41]
    prior = build_kernel("matern52", grid.new_tensor([0.1])).forward(grid, grid)
    weights = torch.linalg.solve(prior[seen][:, seen], prior[seen])
    y = 3 * uniform(3, 3) - 1
    covariance = (prior - prior[:, seen] @ weights).repeat(3, 1, 1).to(device)
    gain = (y @ weights - y.amax(1, keepdim=True)).to(device)
    return Belief(gain, covariance.diagonal(0, 1, 2).clamp_min(1e-12)), covariance


def every_pair(belief, covariance, nodes, noise, raises):
    """Return the EI [member, outer, fantasy, inner] of every combination."""
    slope = covariance / (belief.variance + noise).sqrt()[..., None]
    gain = belief.gain[:, None, None] + slope[:, :, None] * nodes[:, None]
    rise = raises * gain.diagonal(0, 1, 3).mT.relu()
    sd = (belief.variance[:, None] - slope**2).clamp_min(1e-26).sqrt()
    return expected_improvement(gain - rise[..., None], sd[:, :, None])


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("reward", REWARDS)
def test_the_scan_finds_the_maximum_over_every_pair(reward, noise, device):
    belief, covariance = grid_beliefs(device)
    criterion = TwoStep(draw_fantasies(13, device=device), REWARDS[reward])
    nodes, weights = criterion.fantasies
    values = every_pair(belief, covariance, nodes, noise, reward != "fixed_incumbent")
    expected = values.amax(-1) @ weights
    if reward == "total":
        expected += expected_improvement(belief.gain, belief.variance.sqrt())
    moments = belief, belief, covariance, covariance.new_tensor(noise)
    assert torch.allclose(criterion.values(*moments), expected, rtol=2e-5)
    assert torch.allclose(criterion.rough_values(*moments), expected, rtol=1e-3)


def test_a_weight_multiplies_ei_and_steers_the_look_ahead():
    posterior, points = exact_posterior(plain_model(2)), uniform(30, 2, seed=1)

    def best_point(improvement):
        return maximize(Lookahead(improvement, TwoStep(draw_fantasies(32))), Domain.unit(2), 0)

    def log_weight(x):
        return torch.special.log_ndtr(50 * ((x - free).norm(dim=-1) - 0.3))

    free = best_point(plain := ExpectedImprovement(posterior, posterior.y.max()))
    weighted = ExpectedImprovement(posterior, posterior.y.max(), log_weight)
    expected = (plain.score(points) + log_weight(points))[log_weight(points) > -100]
    assert torch.allclose(weighted.score(points)[log_weight(points) > -100], expected)
    assert log_weight(best_point(weighted)) > -1
