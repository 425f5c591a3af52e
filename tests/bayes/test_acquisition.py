import numpy as np
import pytest
import torch
from botorch import models
from botorch.acquisition import ExpectedImprovement, qMultiStepLookahead
from botorch.acquisition.input_constructors import get_acqf_input_constructor
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import SingleTaskGP, transforms
from botorch.optim import optimize_acqf, optimize_acqf_discrete
from botorch.sampling import IIDNormalSampler, SobolQMCNormalSampler
from gpytorch import kernels, means
from scipy.spatial.distance import cdist
from scipy.stats import norm

from tests.bayes.examples import cube, plain_model, uniform, waves
from torchopt import InputError
from torchopt.bayes import TwoStepExpectedImprovement
from torchopt.bayes.acquisitions.two_step import REWARDS

pytestmark = pytest.mark.filterwarnings("ignore::botorch.exceptions.BotorchWarning")


def dense_grid(d):
    axis = torch.linspace(0, 1, 1001 if d == 1 else 71, dtype=torch.float64)
    return torch.cartesian_prod(*[axis] * d).view(-1, d)


def refit(x, y, noise, points):
    """Return `plain_model`'s mean and deviation at `points`, for each column of outcomes."""

    def matern(a, b):
        r = np.sqrt(5) * cdist(a, b) / 0.25
        return (1 + r + r * r / 3) * np.exp(-r)

    cross = matern(x, points)
    weights = np.linalg.solve(matern(x, x) + noise * np.eye(len(x)), cross)
    return weights.T @ y, np.sqrt(np.maximum(1 - (weights * cross).sum(0), 1e-18))[:, None]


def improvement(mean, sd, best):
    return (mean - best) * norm.cdf((mean - best) / sd) + sd * norm.pdf((mean - best) / sd)


def brute_force(model, noise, point, reward):
    x, y = model.train_inputs[0].numpy(), model.train_targets.numpy()[:, None]
    best, z = refit(x, y, noise, x)[0].max(), np.linspace(-6, 6, 151)
    mean, sd = refit(x, y, noise, point)
    outcomes = np.vstack([y.repeat(len(z), 1), mean + np.sqrt(sd**2 + noise) * z])
    grid = np.vstack([point, dense_grid(x.shape[1])])
    after = refit(np.vstack([x, point]), outcomes, noise, grid)
    raised = best if reward == "fixed_incumbent" else np.maximum(best, after[0][0])
    second = np.average(improvement(*after, raised).max(0), weights=norm.pdf(z))
    return second + (reward == "total") * improvement(mean, sd, best).item()


@pytest.mark.parametrize("noise", [1e-6, 0.05])
@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize("d", [1, 2])
def test_values_agree_with_brute_force(d, reward, noise):
    model = plain_model(d, noise)
    acquisition = TwoStepExpectedImprovement(model, cube(d), reward=reward)
    points = torch.cat([uniform(3, 1, d, seed=5), acquisition.optimize()[0][None]])
    expected = [brute_force(model, noise, point.numpy(), reward) for point in points]
    assert acquisition(points).tolist() == pytest.approx(expected, rel=0.01)


def nested_fantasize(model, sampler, point, second_points, best):
    """Return BoTorch's own two-step value, with the given second point for each fantasy."""

    def incumbent(model, X):
        if model.train_targets.ndim == 1:
            return {"best_f": best}
        return {"best_f": model.posterior(point).mean[..., 0].clamp_min(best)}

    theirs = qMultiStepLookahead(
        model,
        batch_sizes=[1],
        samplers=[sampler],
        valfunc_cls=[ExpectedImprovement] * 2,
        valfunc_argfacs=[incumbent] * 2,
    )
    return theirs(torch.cat([point, second_points], -2)).item()


@pytest.mark.parametrize("noise", [1e-6, 0.05])
def test_the_default_nodes_agree_with_botorchs_nested_fantasize(noise):
    model, point = plain_model(2, noise), uniform(1, 1, 2, seed=5)
    ours = TwoStepExpectedImprovement(model, cube(2), best_f=0.9, num_fantasies=16)
    sampler = IIDNormalSampler(torch.Size([16]))
    sampler.base_samples = ours.fantasies.nodes.view(16, 1, 1)
    sampler.base_weights = ours.fantasies.weights
    theirs = nested_fantasize(model, sampler, point, ours.follow_ups(point), 0.9)
    assert ours(point).item() == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("kind", [SobolQMCNormalSampler, IIDNormalSampler])
def test_a_botorch_sampler_gives_the_fantasies_of_nested_fantasize(kind):
    model, point, sampler = (
        plain_model(2, 0.05),
        uniform(1, 1, 2, seed=5),
        kind(torch.Size([32]), 3),
    )
    ours = TwoStepExpectedImprovement(model, cube(2), best_f=0.9, sampler=sampler)
    theirs = nested_fantasize(model, sampler, point, ours.follow_ups(point), 0.9)
    assert ours(point).item() == pytest.approx(theirs, rel=1e-5)
    default, error = TwoStepExpectedImprovement(model, cube(2), 0.9), ours.standard_error(point, 4)
    assert 0 < (ours(point) - default(point)).abs() < 4 * error


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize(("d", "noise"), [(1, 1e-6), (3, 0.05)])
def test_gradients_agree_with_finite_differences(d, noise, reward):
    acquisition = TwoStepExpectedImprovement(
        plain_model(d, noise), cube(d), None, 16, reward=reward
    )
    points, nudges = uniform(4, 1, d, seed=2).requires_grad_(), 1e-5 * torch.eye(d)[:, None, None]
    (gradient,) = torch.autograd.grad(acquisition(points).sum(), points)
    slopes = (acquisition(points + nudges) - acquisition(points - nudges)).T / 2e-5
    assert torch.allclose(gradient[:, 0], slopes, rtol=0, atol=2e-3 * slopes.abs().max().item())


@pytest.mark.parametrize("d", [1, 2])
def test_the_total_is_at_least_the_largest_ei_everywhere(d):
    model = plain_model(d)
    best = model.train_targets.max()
    largest = ExpectedImprovement(model, best)(dense_grid(d)[:, None]).max()
    points = torch.cat([uniform(40, d, seed=9), model.train_inputs[0], cube(d)])
    assert (
        TwoStepExpectedImprovement(model, cube(d), best)(points[:, None]) > 0.998 * largest
    ).all()


def test_the_standard_error_is_the_spread_over_seeds():
    model, point = plain_model(1), uniform(1, 1, 1, seed=5)
    others = [TwoStepExpectedImprovement(model, cube(1), None, 12, seed=s) for s in range(12)]
    spread = torch.cat([other(point) for other in others]).std()
    assert 0.5 < others[0].standard_error(point, 12) / spread < 2


def test_optimize_is_as_good_as_optimize_acqf(device):
    bounds = cube(2).to(device)
    acquisition = TwoStepExpectedImprovement(plain_model(2).to(device), bounds, num_fantasies=16)
    starts = uniform(16, 1, 2).to(device)
    starts = starts[acquisition(starts).topk(3).indices]
    point, value = optimize_acqf(acquisition, bounds, 1, 3, batch_initial_conditions=starts)
    ours, claimed = acquisition.optimize()
    assert acquisition(point[None]) > acquisition(starts).max()
    assert acquisition(ours[None]) > 0.999 * value
    assert claimed.item() == pytest.approx(acquisition(ours[None]).item(), rel=0.01)


@pytest.mark.parametrize("kind", ["inequality", "equality", "nonlinear_inequality"])
def test_first_and_second_points_keep_to_the_constraints(kind):
    model, bounds = normalized(*raw_data()), 10 + 5 * cube(2)
    constraint = torch.tensor([0, 1]), torch.tensor([1.0, 2.0]).double(), 41.0
    if kind == "nonlinear_inequality":
        constraint = lambda x: x[0] + 2 * x[1] - 41, True

    def slacks(**options):
        acquisition = TwoStepExpectedImprovement(model, bounds, num_fantasies=4, **options)
        point = acquisition.optimize()[0]
        points = torch.cat([point, acquisition.follow_ups(point[None])[0]])
        return points[:, 0] + 2 * points[:, 1] - 41

    kept = slacks(**{f"{kind}_constraints": [constraint]})
    assert slacks().min() < -1
    assert (kept.abs() if kind == "equality" else -kept).max() < 1e-8


def raw_data(*batch):
    unit = uniform(*batch, 9, 2)
    return 10 + 5 * unit, 100 + 30 * waves(unit)[..., None]


def normalized(x, y, **options):
    bounds = 10 + 5 * cube(2)
    options.setdefault("input_transform", transforms.Normalize(2, bounds=bounds))
    return SingleTaskGP(x, y, **options)


def conditioned(x, y):
    model = normalized(x[:-2], y[:-2])
    model.posterior(x)
    return model.condition_on_observations(x[-2:], y[-2:])


MODELS = {
    "default": normalized,
    "known noise": lambda x, y: normalized(x, y, train_Yvar=torch.full_like(y, 4.0)),
    "float32": lambda x, y: normalized(x, y).float(),
    "conditioned": conditioned,
    "linear mean": lambda x, y: normalized(x, y, mean_module=means.LinearMean(2)),
    "sum of kernels": lambda x, y: normalized(
        x, y, covar_module=kernels.MaternKernel(1.5) + kernels.LinearKernel()
    ),
    "chained transforms": lambda x, y: normalized(
        x,
        y,
        input_transform=transforms.ChainedInputTransform(
            log=transforms.input.Log10([0]), unit=transforms.Normalize(2)
        ),
        outcome_transform=transforms.ChainedOutcomeTransform(a=transforms.Standardize(1)),
    ),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", MODELS)
def test_any_exact_model_agrees_with_its_own_posterior(name, sign):
    model = MODELS[name](*raw_data())
    like = model.train_targets
    bounds, point = (10 + 5 * cube(2)).to(like), (10 + 5 * uniform(1, 1, 2, seed=5)).to(like)
    best = 100 + sign * 30
    acquisition = TwoStepExpectedImprovement(model, bounds, best, 12, maximize=sign > 0)
    plan = torch.cat([point, acquisition.follow_ups(point)], -2)[0]
    with torch.no_grad():
        joint, seen = model.posterior(plan), model.posterior(plan[:1], observation_noise=True)
        slope = (joint.covariance_matrix[0] / seen.variance[0].sqrt()).double().numpy()
        mean, variance = sign * joint.mean[:, 0].numpy(), joint.variance[:, 0].numpy()
    z, weights = (t.numpy() for t in acquisition.fantasies)
    raised = np.maximum(sign * best, mean[0] + slope[0] * z)
    second = improvement(mean[1:] + slope[1:] * z, np.sqrt(variance - slope**2)[1:], raised)
    expected = improvement(mean[0], np.sqrt(variance[0]), sign * best) + second @ weights
    assert acquisition(point).item() == pytest.approx(expected, rel=1e-4)


def test_a_batched_model_gives_each_members_values():
    (x, y), bounds = raw_data(3), 10 + 5 * cube(2)
    points = 10 + 5 * uniform(2, 1, 1, 2, seed=5)
    batch = TwoStepExpectedImprovement(normalized(x, y), bounds, num_fantasies=8)
    one = TwoStepExpectedImprovement(normalized(x[2], y[2]), bounds, num_fantasies=8)
    assert torch.allclose(batch(points)[:, 2], one(points[:, 0]))
    assert torch.allclose(batch.optimize()[0][2], one.optimize()[0])


def test_chunks_and_inference_mode_change_nothing(monkeypatch):
    acquisition = TwoStepExpectedImprovement(plain_model(2), cube(2), num_fantasies=8)
    whole = acquisition(uniform(3, 1, 2, seed=1))
    monkeypatch.setattr("torchopt.bayes.search.botorch._CHUNK", {"cpu": 1})
    with torch.inference_mode():
        assert torch.allclose(acquisition(uniform(3, 1, 2, seed=1)), whole)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda x, y: SingleTaskGP(x, y.repeat(1, 2)), "SingleTaskGP.*several outputs"),
        (lambda x, y: models.ModelListGP(*[SingleTaskGP(x, y)] * 2), "ModelListGP.*several"),
        (lambda x, y: SingleTaskGP(x, y, outcome_transform=transforms.Log()), "transform Log"),
    ],
)
def test_an_unsupported_model_is_refused_by_name(make, name):
    with pytest.raises(InputError, match=name):
        TwoStepExpectedImprovement(make(*raw_data()), cube(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1), (0, 1)]}, "2 x d tensor"),
        ({"bounds": cube(3)}, "3 columns"),
        ({"bounds": cube(2).flip(0)}, "no low may exceed"),
        ({"reward": "totl"}, "did you mean 'total'"),
        ({"num_fantasies": 0}, "num_fantasies"),
        ({"best_f": float("nan")}, "best_f"),
        ({"sampler": "sobol"}, "sampler must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        TwoStepExpectedImprovement(plain_model(2), **{"bounds": cube(2)} | options)


def test_several_points_at_once_are_refused():
    with pytest.raises(InputError, match="q=1"):
        TwoStepExpectedImprovement(plain_model(2), cube(2))(uniform(1, 2, 2))


def test_pending_points_send_a_batch_elsewhere():
    model, choices = plain_model(2), uniform(24, 2, seed=3)
    acquisition = TwoStepExpectedImprovement(model, cube(2), num_fantasies=4)
    first = acquisition.optimize()[0]
    options = {"raw_samples": 16, "options": {"maxiter": 2, "seed": 0}, "sequential": True}
    batch = optimize_acqf(acquisition, cube(2), q=2, num_restarts=1, **options)[0]
    assert torch.pdist(batch).min() > 0.05
    batch = optimize_acqf_discrete(acquisition, 3, choices, unique=False)[0]
    assert len(batch.unique(dim=0)) == 3
    assert torch.equal(acquisition.optimize()[0], first)
    busy = TwoStepExpectedImprovement(model, cube(2), num_fantasies=4, X_pending=first)
    assert (busy.optimize()[0] - first).norm() > 0.05


def test_ax_can_build_the_acquisition():
    model, flip = plain_model(2), ScalarizedPosteriorTransform(torch.tensor([-1.0]))
    given = {"model": model, "bounds": [(0, 1)] * 2, "training_data": None, "num_fantasies": 4}
    construct = get_acqf_input_constructor(TwoStepExpectedImprovement)
    built = TwoStepExpectedImprovement(**construct(**given, posterior_transform=flip))
    direct = TwoStepExpectedImprovement(model, cube(2), None, 4, maximize=False)
    assert torch.equal(built.optimize()[0], direct.optimize()[0])
    with pytest.raises(InputError, match="no outcome constraints"):
        construct(**given, constraints=[abs])


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_mixed_model_gets_valid_categories(one_hot):
    x, kinds = uniform(9, 1), torch.arange(9) % 3
    y, valid = (7 * x).sin() + (kinds[:, None] == 1), torch.arange(3.0).double()[:, None]
    if one_hot:
        valid, transform = torch.eye(3).double(), transforms.input.OneHotToNumeric(4, {1: 3})
        model = SingleTaskGP(torch.cat([x, valid[kinds]], 1), y, input_transform=transform)
    else:
        model = models.MixedSingleTaskGP(torch.cat([x, valid[kinds]], 1), y, cat_dims=[1])
    bounds = torch.cat([cube(1), torch.stack(list(valid.aminmax(dim=0)))], 1)
    acquisition = TwoStepExpectedImprovement(model, bounds, num_fantasies=4)
    point = acquisition.optimize()[0]
    for chosen in torch.cat([point, acquisition.follow_ups(point[None])[0]]):
        assert chosen[1:].tolist() in valid.tolist()
    with pytest.raises(InputError, match="hold a category"):
        acquisition(0.95 * bounds[None, 1:])
