import math

import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior

from tests.bayes.examples import stream, uniform, waves
from torchopt.bayes.kernels import KERNELS, correlation
from torchopt.bayes.kriging import fit_kriging
from torchopt.bayes.likelihood import Evidence
from torchopt.bayes.models import as_botorch


def noisy_waves(count, deviation):
    x = uniform(count, 2)
    return x, waves(x) + deviation * torch.randn(count, generator=stream(1), dtype=torch.float64)


def log_likelihood(model):
    law = model.train().likelihood(model(*model.train_inputs))
    return law.log_prob(model.train_targets).item()


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_posterior_is_botorchs(kernel, device):
    x, y = (t.to(device) for t in noisy_waves(25, 0.1))
    posterior, points = fit_kriging(x, y, kernel, noise=0.01).posterior, uniform(5, 2, seed=3).to(x)
    theirs, ours = as_botorch(posterior).posterior(points), posterior.at(points)
    assert torch.allclose(ours.mean, theirs.mean[:, 0], atol=1e-6)
    assert torch.allclose(posterior.covariance(ours, ours), theirs.covariance_matrix, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradients_match_finite_differences(kernel):
    x, y = noisy_waves(12, 0.1)
    data = Evidence(KERNELS[kernel], x, y, torch.tensor([0.02, math.nan] * 6, dtype=torch.float64))
    at, nudges = uniform(4) - 1.5, 1e-6 * torch.eye(4, dtype=torch.float64)
    slopes = (
        data.log_likelihood(at + nudges).value - data.log_likelihood(at - nudges).value
    ) / 2e-6
    assert torch.allclose(data.log_likelihood(at).gradient, slopes, atol=1e-6)
    points = uniform(2, 3, 2, seed=4).requires_grad_(), x.requires_grad_()
    assert torch.autograd.gradcheck(lambda a, b: correlation(kernel, a, b, 0.3), points)


def test_the_fit_is_as_good_as_gpytorchs():
    x, y = noisy_waves(60, 0.1)
    kernel = ScaleKernel(MaternKernel(2.5, ard_num_dims=2, lengthscale_prior=LogNormalPrior(0, 3)))
    theirs = SingleTaskGP(
        x, y[:, None], likelihood=GaussianLikelihood(), covar_module=kernel, outcome_transform=None
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(theirs.likelihood, theirs))
    # The priors differ, and may cost a fraction of a nat.
    assert log_likelihood(as_botorch(fit_kriging(x, y).posterior)) > log_likelihood(theirs) - 0.3


def test_it_interpolates_a_noiseless_function():
    x, y = noisy_waves(30, 0)
    seen = fit_kriging(x, y).posterior.at(x)
    assert (seen.mean - y).abs().max() < 1e-7
    assert seen.variance.sqrt().max() < 1e-4


@pytest.mark.parametrize("count", [80, 400])
def test_it_finds_the_noise(count):
    noise = fit_kriging(*noisy_waves(count, 0.2)).posterior.noise.sqrt()
    assert noise == pytest.approx(0.2, rel=3 / math.sqrt(count))


def test_given_hyperparameters_are_kept():
    lengths = torch.tensor([0.123, math.nan], dtype=torch.float64)
    fit = fit_kriging(*noisy_waves(20, 0), lengthscale=lengths, variance=7.0, noise=0.5).posterior
    assert (fit.prior.lengthscale[0], fit.prior.variance, fit.noise) == pytest.approx(
        (0.123, 7, 0.5)
    )


def test_one_bad_member_does_not_change_the_others(device):
    x = uniform(3, 15, 2).to(device)
    y = waves(x)
    y[1, 4] = math.nan
    batch = fit_kriging(x, y)
    assert batch.failed.tolist() == [False, True, False]
    assert torch.allclose(
        batch.hyperparameters[2], fit_kriging(x[2], y[2]).hyperparameters, atol=1e-4
    )


def test_a_warm_start_saves_steps(monkeypatch):
    x, y = noisy_waves(61, 0)
    start, steps, original = (
        fit_kriging(x[:60], y[:60]).hyperparameters,
        [],
        Evidence.log_likelihood,
    )

    def spy(self, hyperparameters):
        steps.append(hyperparameters.view(-1, 4)[0])
        return original(self, hyperparameters)

    monkeypatch.setattr(Evidence, "log_likelihood", spy)
    moves = []
    for first in (None, start):
        steps.clear()
        fit_kriging(x, y, start=first)
        moves.append(len(torch.stack(steps).unique(dim=0)))
    assert moves[1] < moves[0] / 2


def test_leave_one_out_matches_leaving_one_out():
    x, y = noisy_waves(12, 0.1)
    full = fit_kriging(x, y, noise=0.01).posterior
    rest = type(full)(full.prior, x[1:], y[1:], full.noises[1:], full.noise).at(x[:1])
    mean, variance = full.leave_one_out()
    assert (mean[0], variance[0]) == pytest.approx((rest.mean.item(), rest.variance.item() + 0.01))
