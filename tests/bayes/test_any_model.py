"""Models that are read through their own `posterior`."""

import gpytorch
import pytest
import torch
from botorch import models
from botorch.acquisition import LogExpectedImprovement
from botorch.models import SingleTaskGP
from botorch.models.gpytorch import GPyTorchModel
from botorch.models.map_saas import EnsembleMapSaasSingleTaskGP
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior

import torchopt as to
from tests.bayes.examples import SQUARE, bowl, cube, plain_model, uniform, waves
from torchopt.bayes import LookaheadExpectedImprovement, TwoStepExpectedImprovement
from torchopt.bayes.acquisitions.normal import expected_improvement

pytestmark = pytest.mark.filterwarnings("ignore::botorch.exceptions.BotorchWarning")


class Opaque(Model):
    """A model that shows nothing but its posterior."""

    num_outputs = 1

    def __init__(self, hidden):
        super().__init__()
        self._posterior = lambda X, noise: hidden.posterior(X, observation_noise=noise)

    def posterior(self, X, observation_noise=False, **_):
        return GPyTorchPosterior(self._posterior(X, observation_noise).distribution)


class DeepKernel(gpytorch.models.ExactGP, GPyTorchModel):
    _num_outputs = 1

    def __init__(self, x, y):
        super().__init__(x, y[:, 0], gpytorch.likelihoods.GaussianLikelihood())
        self.weights = torch.nn.Parameter(4 * uniform(2, 3) - 2)
        self.kernel = gpytorch.kernels.RBFKernel()
        self.double()

    def forward(self, x):
        features = (x @ self.weights).tanh()
        return gpytorch.distributions.MultivariateNormal(0 * x[..., 0], self.kernel(features))


def multi_task(x, y, **options):
    earlier = uniform(12, 2, seed=7)
    inputs = torch.cat(
        [torch.nn.functional.pad(t, (0, 1), value=k) for k, t in enumerate([earlier, x])]
    )
    outcomes = torch.cat([waves(earlier)[:, None] + 3, y])
    return models.MultiTaskGP(inputs, outcomes, task_feature=-1, **{"output_tasks": [1]} | options)


def fully_bayesian(x, y):
    """Return a model with the posterior of an MCMC fit, a mixture, which needs no sampler here."""
    model = EnsembleMapSaasSingleTaskGP(x, y, num_taus=3)
    model.covar_module.base_kernel.lengthscale = 0.1 + uniform(3, 1, 2)
    model.likelihood.noise = 0.001 + uniform(3, 1) / 50
    return model


def variational(x, y):
    model = models.SingleTaskVariationalGP(x, y, inducing_points=x[:5])
    law = model.model.variational_strategy._variational_distribution
    model.model.variational_strategy.variational_params_initialized.fill_(1)
    law.variational_mean.data, law.chol_variational_covar.data = y[:5, 0], 0.3 * torch.eye(5).to(x)
    return model


MODELS = {
    "variational": variational,
    "multi-task": multi_task,
    "fully Bayesian": fully_bayesian,
    "deep kernel": DeepKernel,
    "list of one": lambda x, y: models.ModelListGP(SingleTaskGP(x, y)),
    "opaque": lambda x, y: Opaque(SingleTaskGP(x, y)),
}


def built(name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return MODELS[name](uniform(8, 2), waves(uniform(8, 2))[:, None]).eval()


@pytest.mark.parametrize("name", MODELS)
def test_the_two_step_value_follows_from_the_models_own_joint_posterior(name):
    model, point = built(name), uniform(1, 1, 2, seed=5).requires_grad_()
    acquisition = TwoStepExpectedImprovement(model, cube(2), 1.5, 4)
    value, (z, weights) = acquisition(point), acquisition.fantasies
    plan = torch.cat([point, acquisition.follow_ups(point)], -2).detach()
    joint, seen = model.posterior(plan), model.posterior(plan[:, :1], observation_noise=True)
    gain, variance = joint.mean[..., 0] - 1.5, joint.variance[..., 0]
    slope = joint.distribution.covariance_matrix[..., 0] / seen.variance[..., 0].sqrt()
    after = gain[..., 1:] + slope[..., 1:] * z - (gain[..., :1] + slope[..., :1] * z).relu()
    second = expected_improvement(after, (variance - slope**2)[..., 1:].sqrt()) @ weights
    expected = expected_improvement(gain, variance.sqrt())[..., 0] + second
    assert value.item() == pytest.approx(expected.mean().item(), rel=1e-5)
    slope = (acquisition(point + 1e-6) - value).item() / 1e-6
    assert torch.autograd.grad(value, point)[0].sum().item() == pytest.approx(slope, 0.01, 1e-3)


@pytest.mark.parametrize("name", ["variational", "fully Bayesian"])
def test_with_one_evaluation_left_the_best_point_is_that_of_botorchs_ei(name):
    model = built(name)
    point, value = LookaheadExpectedImprovement(model, cube(2), 1, 1.5, 2).optimize()
    log_ei = LogExpectedImprovement(model, 1.5)
    assert value.log().item() == pytest.approx(log_ei(point[None]).item(), abs=1e-6)
    assert value.log() > log_ei(uniform(300, 1, 2)).max() - 0.01


@pytest.mark.parametrize("maximize", [True, False])
def test_the_quick_adapter_equals_the_models_own_posterior(maximize, device):
    model, points = plain_model(2, 0.01).to(device), uniform(3, 1, 2, seed=5).to(device)
    options = {"maximize": maximize, "X_pending": uniform(2, 2, seed=6).to(device)}
    quick = TwoStepExpectedImprovement(model, cube(2).to(device), None, 4, **options)
    calls, posterior = [], model.posterior
    model.posterior = lambda *a, **k: calls.append(1) or posterior(*a, **k)
    own = TwoStepExpectedImprovement(model, cube(2).to(device), None, 4, **options)
    assert torch.allclose(own(points), quick(points), rtol=2e-3)
    assert calls


def test_a_multi_task_model_improves_on_its_target_task_only():
    x, points = uniform(8, 2), uniform(3, 1, 2, seed=5)
    model = built("multi-task")
    default = LookaheadExpectedImprovement(model, cube(2), 1, None, 2)(points)
    expected = LogExpectedImprovement(model, model.posterior(x).mean.max())(points).exp()
    held = torch.nn.functional.pad(cube(2), (0, 1), value=1)
    with_column = LookaheadExpectedImprovement(model, held, 1, None, 2)
    assert torch.allclose(default, expected)
    assert torch.allclose(with_column(torch.nn.functional.pad(points, (0, 1), value=1)), expected)
    with pytest.raises(to.InputError, match="target task"):
        TwoStepExpectedImprovement(model, cube(3))
    with pytest.raises(to.InputError, match="name one in output_tasks"):
        TwoStepExpectedImprovement(multi_task(x, waves(x)[:, None], output_tasks=None), cube(2))


def test_a_model_that_keeps_no_data_needs_an_incumbent():
    with pytest.raises(to.InputError, match="give best_f"):
        TwoStepExpectedImprovement(built("opaque"), cube(2))


def optimizer_with(build, **options):
    optimizer = to.BayesOptimizer(SQUARE, model=build, budget=12, seed=0, **options)
    optimizer.tell_table([{"x": x, "y": y, "value": bowl(x, y)} for x, y in uniform(8, 2).tolist()])
    return optimizer


@pytest.mark.parametrize("name", ["multi-task", "fully Bayesian", "opaque"])
def test_the_optimizer_predicts_and_asks_with_any_model(name):
    optimizer = optimizer_with(MODELS[name], num_fantasies=4)
    first, second = optimizer.ask(2)
    own = optimizer.model.posterior(torch.tensor([[*first.values()]], dtype=torch.float64))
    assert optimizer.predict(first).mean == pytest.approx(-own.mean.mean().item())
    assert abs(first["x"] - second["x"]) + abs(first["y"] - second["y"]) > 0.05


def test_known_noise_reaches_a_builder_or_is_refused():
    def build(X, Y, Yvar):
        return SingleTaskGP(X, Y, Yvar, outcome_transform=None)

    for builder in build, lambda X, Y, train_Yvar: build(X, Y, train_Yvar):
        assert optimizer_with(builder, noise=0.2).model.likelihood.noise.tolist() == pytest.approx(
            [0.04] * 8
        )
    with pytest.raises(to.InputError, match="Yvar"):
        to.BayesOptimizer(SQUARE, model=DeepKernel, noise=0.2)
    optimizer = optimizer_with(DeepKernel)
    optimizer.tell({"x": 0.5, "y": 0.5}, 0.1, noise=0.2)
    with pytest.raises(to.InputError, match="Yvar"):
        optimizer.ask()
