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
from torchopt.bayes.models.adapters import exact_posterior
from torchopt.bayes.models.fit import fit_hyperparameters
from torchopt.bayes.models.kernels import KERNELS, Hyperparameters, build_model
from torchopt.bayes.models.likelihood import Likelihood


def fitted(x, y, kernel="matern52", **options):
    return build_model(kernel, x, y, fit_hyperparameters(x, y, kernel, **options).hyperparameters)


def noisy_waves(count, deviation):
    x = uniform(count, 2)
    return x, waves(x) + deviation * torch.randn(count, generator=stream(1), dtype=torch.float64)


def log_likelihood(model):
    law = model.train().likelihood(model(*model.train_inputs))
    return law.log_prob(model.train_targets).item()


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_posterior_is_botorchs(kernel, device):
    x, y = (t.to(device) for t in noisy_waves(25, 0.1))
    model, points = fitted(x, y, kernel, noise=0.01), uniform(5, 2, seed=3).to(x)
    posterior = exact_posterior(model)
    theirs, ours = model.posterior(points), posterior.at(points)
    assert torch.allclose(ours.mean, theirs.mean[:, 0], atol=1e-6)
    assert torch.allclose(posterior.covariance(ours, ours), theirs.covariance_matrix, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_likelihood_and_its_gradient_are_gpytorchs(kernel):
    x, y = noisy_waves(12, 0.1)
    data = Likelihood(kernel, x, y, torch.tensor([0.02, math.nan] * 6, dtype=torch.float64))

    def theirs(at):
        given = Hyperparameters(at[:2].exp(), at[2].exp(), data(at)[2], data.noises(at))
        return log_likelihood(build_model(kernel, x, y, given)) + 6 * math.log(2 * math.pi)

    at, nudges = uniform(4) - 1.5, 1e-6 * torch.eye(4, dtype=torch.float64)
    slopes = [(theirs(at + nudge) - theirs(at - nudge)) / 2e-6 for nudge in nudges]
    assert data(at)[0].item() == pytest.approx(theirs(at))
    assert data(at)[1].tolist() == pytest.approx(slopes, abs=1e-6)


def test_the_fit_is_as_good_as_gpytorchs():
    x, y = noisy_waves(60, 0.1)
    kernel = ScaleKernel(MaternKernel(2.5, ard_num_dims=2, lengthscale_prior=LogNormalPrior(0, 3)))
    theirs = SingleTaskGP(
        x, y[:, None], likelihood=GaussianLikelihood(), covar_module=kernel, outcome_transform=None
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(theirs.likelihood, theirs))
    # The priors differ, and may cost a fraction of a nat.
    assert log_likelihood(fitted(x, y)) > log_likelihood(theirs) - 0.3


def test_the_fit_interpolates_a_noiseless_function():
    x, y = noisy_waves(30, 0)
    seen = exact_posterior(fitted(x, y)).at(x)
    assert (seen.mean - y).abs().max() < 1e-7
    assert seen.variance.sqrt().max() < 1e-4


@pytest.mark.parametrize("count", [80, 400])
def test_the_fit_finds_the_noise(count):
    noise = exact_posterior(fitted(*noisy_waves(count, 0.2))).noise.sqrt()
    assert noise == pytest.approx(0.2, rel=3 / math.sqrt(count))


def test_given_hyperparameters_are_kept():
    lengths = torch.tensor([0.123, math.nan], dtype=torch.float64)
    model = fitted(*noisy_waves(20, 0), lengthscale=lengths, variance=7.0, noise=0.5)
    kernel = model.covar_module
    found = kernel.base_kernel.lengthscale[0, 0], kernel.outputscale, model.likelihood.noise[0]
    assert [t.item() for t in found] == pytest.approx([0.123, 7, 0.5])


def test_one_bad_member_does_not_change_the_others(device):
    x = uniform(3, 15, 2).to(device)
    y = waves(x)
    y[1, 4] = math.nan
    batch = fit_hyperparameters(x, y)
    assert batch.evidence.isfinite().tolist() == [True, False, True]
    assert torch.allclose(
        batch.logarithms[2], fit_hyperparameters(x[2], y[2]).logarithms, atol=1e-4
    )


def test_a_warm_start_saves_steps(monkeypatch):
    x, y = noisy_waves(61, 0)
    start, steps, original = fit_hyperparameters(x[:60], y[:60]).logarithms, [], Likelihood.__call__

    def spy(self, logarithms):
        steps[-1] += int((logarithms[..., -1] < math.log(1e-11)).sum())  # the quiet start's
        return original(self, logarithms)

    monkeypatch.setattr(Likelihood, "__call__", spy)
    for first in (None, start):
        steps.append(0)
        fit_hyperparameters(x, y, start=first)
    assert steps[1] < 0.6 * steps[0]


def test_leave_one_out_matches_leaving_one_out():
    x, y = noisy_waves(12, 0.1)
    given = fit_hyperparameters(x, y, noise=0.01).hyperparameters
    full = exact_posterior(build_model("matern52", x, y, given))
    others = build_model("matern52", x[1:], y[1:], given._replace(noises=given.noises[1:]))
    rest = exact_posterior(others).at(x[:1])
    mean, variance = full.leave_one_out()
    assert (mean[0], variance[0]) == pytest.approx((rest.mean.item(), rest.variance.item() + 0.01))
