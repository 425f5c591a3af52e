"""These tests compare each criterion with a slow twin that conditions the process afresh."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from torchopt.bayes.acquisitions.builtin import ei, three_step_ei, two_step_ei
from torchopt.bayes.acquisitions.draws import Draws
from torchopt.bayes.acquisitions.iago import iago
from torchopt.bayes.acquisitions.improvement import ExpectedImprovement
from torchopt.bayes.acquisitions.step import Iteration, ModelStep
from torchopt.bayes.acquisitions.two_step import REWARDS, Belief, TwoStep
from torchopt.bayes.models import ModelSet
from torchopt.bayes.models.fantasies import draw_fantasies
from torchopt.bayes.space.goal import Goal
from torchopt.runtime.devices import CPU
from torchopt.studies import Paths
from torchopt.studies.objectives.process import Process
from torchopt.studies.simulate.known import KnownKernel, KnownStep


class Replicates:
    """Replicates that have each seen the same few points of a path of their own."""

    def __init__(self, size, seen, lengthscale, replicates=1, device=CPU):
        self.process = Process("matern52", [lengthscale], Paths(points=size).locations(), device)
        self.draws = Draws(3, range(replicates), device)
        self.indices, self.values = seen, self.process.paths(self.draws.normal(size))[:, seen]
        self.model = KnownKernel(self.process, replicates, len(seen))
        for index, value in zip(seen, self.values.T, strict=True):
            self.model.observe(torch.full([replicates], index, device=device), value)

    def iteration(self):
        return Iteration(len(self.indices) + 1, 99, self.draws)

    def step(self):
        unseen = torch.ones_like(self.model.mean, dtype=torch.bool)
        unseen[:, self.indices] = False
        return KnownStep(
            self.iteration(), self.model, self.values.amax(1, keepdim=True), None, None, unseen
        )

    def krige(self, seen, values):
        """Return the means [..., m] and the covariance, given `values` [..., n] at `seen`."""
        prior = self.process.covariance.cpu().numpy()
        weights = np.linalg.solve(prior[np.ix_(seen, seen)], prior[seen])
        return values @ weights, prior - prior[:, seen] @ weights

    def gain(self, x, seen, values, horizon, nodes, weights):
        """Return the expected gain of evaluating x, and then the best points up to the horizon."""
        mean, covariance = self.krige(seen, values)
        gain, sd = mean[..., x] - values.max(-1), covariance[x, x] ** 0.5
        now = gain * norm.cdf(gain / sd) + sd * norm.pdf(gain / sd)
        if horizon == 1:
            return now
        outcomes = mean[..., x, None] + sd * nodes
        known = np.broadcast_to(values[..., None, :], (*outcomes.shape, len(seen)))
        after = [*seen, x], np.concatenate([known, outcomes[..., None]], -1)
        others = [other for other in range(len(covariance)) if other not in after[0]]
        later = [self.gain(other, *after, horizon - 1, nodes, weights) for other in others]
        return now + np.max(later, 0) @ weights


def test_rank_one_updates_equal_kriging_from_scratch():
    batch = Replicates(20, [3, 11, 12, 19], 0.2, replicates=3)
    step = batch.step()
    mean, covariance = batch.krige(batch.indices, batch.values.numpy())
    assert np.allclose(step.mean, mean, atol=1e-9)
    assert np.allclose(step.covariance(), covariance, atol=1e-9)
    assert np.allclose(step.variance, covariance.diagonal(), atol=1e-9)


@pytest.mark.parametrize("refitted", [False, True])
def test_conditional_paths_have_the_posteriors_law(refitted):
    batch, count = Replicates(9, [0, 2, 3, 7], 0.3), 20_000
    step = batch.step()
    if refitted:
        points = step.points
        x, y = points[:, batch.indices], batch.values
        posterior = ModelSet(Goal("maximize"), x, y[..., None])["value"].posterior
        step = ModelStep(
            ExpectedImprovement(posterior, posterior.y.amax(1)), batch.iteration(), points
        )
    paths = step.sample(count)[0]
    assert ((paths.mean(0) - step.mean).abs() < 4.5 * step.sd / count**0.5).all()
    error = step.sd.T * step.sd * (2 / count) ** 0.5
    assert ((paths.T.cov() - step.covariance()).abs() < 4.5 * error).all()
    assert not torch.equal(step.sample(count)[0], paths)


def test_conditional_paths_allow_for_noise():
    batch, count = Replicates(5, [], 0.3), 20_000
    batch.model = KnownKernel(batch.process, 1, 2, noise=0.7)
    for index in (1, 1):
        batch.model.observe(torch.tensor([index]), torch.ones(1, dtype=torch.float64))
    step = KnownStep(
        batch.iteration(), batch.model, torch.zeros(1, 1, dtype=torch.float64), None, None, None
    )
    assert step.variance[0, 1].item() == pytest.approx(1 / (1 + 2 / 0.49))
    assert torch.allclose(step.sample(count).var(1), step.variance, rtol=4.5 * (2 / count) ** 0.5)


def test_with_two_evaluations_left_two_step_ei_gains_at_least_as_much_as_ei_twice():
    batch = Replicates(14, [2, 9], 0.15, replicates=60)
    step, unseen = batch.step(), [x for x in range(14) if x not in batch.indices]
    nodes = np.linspace(-7, 7, 501)
    quadrature = nodes, norm.pdf(nodes) / norm.pdf(nodes).sum()
    values = batch.values.numpy()
    exact = np.stack([batch.gain(x, batch.indices, values, 2, *quadrature) for x in unseen], 1)

    def gain_of(scores):
        return exact[range(60), scores[:, unseen].argmax(1)]

    lead = gain_of(two_step_ei(step, num_fantasies=512)) / gain_of(ei(step)) - 1
    assert lead.min() > -1e-5
    assert lead.max() > 0.01
    # The default quadrature is coarser, and may lose by its error.
    lead = gain_of(two_step_ei(step)) / gain_of(ei(step)) - 1
    assert lead.min() > -2e-3
    assert lead.mean() > 2e-3


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize("incumbent_raised_by", [0, 3, 15])
def test_screening_keeps_the_optimisers_best_point(reward, incumbent_raised_by, device):
    step = Replicates(
        70, [5, 30, 33, 60], 0.1, 40 if device == "cpu" else 2, torch.device(device)
    ).step()
    step.best = step.best + incumbent_raised_by
    criterion = TwoStep(draw_fantasies(32, step.iteration.draws.shared(), device), REWARDS[reward])
    belief = Belief(step.gain, step.variance)
    everywhere = criterion.values(belief, belief, step.covariance(), step.noise) * step.unseen
    best, chosen = two_step_ei(step, reward).max(1)
    assert torch.allclose(best, everywhere.gather(1, chosen[:, None])[:, 0], rtol=1e-9, atol=0)
    assert torch.allclose(best, everywhere.amax(1), rtol=1e-4, atol=1e-20)


def test_three_step_ei_solves_the_three_nested_equations(device):
    batch = Replicates(7, [1, 5], 0.25, replicates=2, device=torch.device(device))
    step, values = batch.step(), batch.values.cpu().numpy()
    quadrature = [tensor.numpy() for tensor in draw_fantasies(6, step.iteration.draws.shared())]
    scores = three_step_ei(step, num_fantasies=6).cpu()
    for x in [0, 2, 3, 4, 6]:
        assert np.allclose(scores[:, x], batch.gain(x, [1, 5], values, 3, *quadrature), 1e-4)


def test_iago_agrees_with_brute_force(device):
    batch, count = Replicates(6, [1], 0.3, device=torch.device(device)), 20_000
    entropies = -iago(batch.step(), count, num_fantasies=5)[0].cpu().numpy()

    rng, seen_value, expected = np.random.default_rng(0), batch.values.item(), {}
    for x in [0, 2, 3, 4, 5]:
        mean, covariance = batch.krige([1], np.array([seen_value]))
        expected[x] = 0
        for outcome in norm.ppf([0.1, 0.3, 0.5, 0.7, 0.9], mean[x], covariance[x, x] ** 0.5):
            law = batch.krige([1, x], np.array([seen_value, outcome]))
            shares = np.bincount(rng.multivariate_normal(*law, count).argmax(1)) / count
            expected[x] -= sum(share * np.log(share) for share in shares if share) / 5

    # The logarithm of a share has a deviation below one, in each of the two estimates.
    tolerance = 3 * (2 / count) ** 0.5
    assert np.abs(entropies[list(expected)] - list(expected.values())).max() < tolerance
    assert np.ptp(list(expected.values())) > 4 * tolerance
