"""These tests check studies with BoTorch's acquisition classes and with a user's own model."""

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    AcquisitionFunction,
    LogExpectedImprovement,
    UpperConfidenceBound,
    qKnowledgeGradient,
    qLogNoisyExpectedImprovement,
    qMaxValueEntropy,
)
from botorch.models import SingleTaskGP

from torchopt.runtime.errors import InputError
from torchopt.studies import Criterion, Function, Model, Paths, Results, Study, run_study
from torchopt.studies.simulate import botorch_criteria

pytestmark = pytest.mark.filterwarnings("ignore:Optimization failed", "ignore:Negative variance")

BOWL = Function(lambda x: (x - 0.3).square().sum(1), None, [(0, 1)] * 2, "minimize", 0)


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(botorch_criteria, "RESTARTS", 2)
    monkeypatch.setattr(botorch_criteria, "RAW_SAMPLES", 64)


def unfitted(X, Y):
    model = SingleTaskGP(X, Y)
    model.covar_module.lengthscale = 0.5 + 0.1 * torch.rand(())
    model.likelihood.noise = 2e-4
    return model.eval()


def upper_bound(step):
    return step.mean + 30 * step.sd


@pytest.mark.parametrize("model", [None, Model(refit=True), unfitted])
def test_botorchs_analytic_classes_choose_as_the_same_criteria_of_a_step_do(model):
    criteria = [
        "ei",
        LogExpectedImprovement,
        upper_bound,
        Criterion(UpperConfidenceBound, beta=900),
    ]
    study = Study(criteria, 3, 6, 0, Paths(points=24), None, model, 4)
    points = run_study(study).record["point"]
    assert np.array_equal(points[:, 0::2], points[:, 1::2])
    assert not np.array_equal(points[:, 0], points[:, 2])


def test_a_monte_carlo_class_chooses_a_batch_on_a_noisy_function_whatever_the_chunk():
    function = Function("branin", noise=1.0)
    criteria = [qLogNoisyExpectedImprovement]
    study = Study(criteria, 2, 10, function=function, model=unfitted, initial_points=8, batch=2)
    state = torch.get_rng_state()
    whole, apart = (run_study(study, chunk_size=size).record["point"] for size in (2, 1))
    assert np.array_equal(whole, apart)
    assert np.linalg.norm(whole[:, 0, 8] - whole[:, 0, 9], axis=1).min() > 0.01
    assert torch.equal(torch.get_rng_state(), state)


class Mine(AcquisitionFunction):
    def __init__(self, model, best_f, shift):
        super().__init__(model)
        self.shift = shift

    def forward(self, X):
        return -(X[:, 0] - self.shift).square().sum(1)


def test_other_kinds_of_class_get_what_they_need():
    gradient = Criterion(qKnowledgeGradient, num_fantasies=2)
    entropy = Criterion(qMaxValueEntropy, num_y_samples=8)
    study = Study(
        [Criterion(Mine, shift=0.7), gradient, entropy, UpperConfidenceBound], 1, 6, function=BOWL
    )
    points = run_study(study).record["point"][0, :, -1]
    assert points[0] == pytest.approx([0.7, 0.7], abs=1e-3)
    assert ((points >= 0) & (points <= 1)).all()


def test_every_choice_comes_from_the_users_model():
    def upside_down(X, Y):
        return unfitted(X, -Y)

    def run(model):
        return run_study(Study(["ei", "lookahead"], 2, 8, function=BOWL, model=model))

    right, wrong = run(unfitted), run(upside_down)
    assert (right.record["value"][..., -1] > wrong.record["value"][..., -1] + 0.05).all()
    assert "model unfitted" in str(right)


def test_an_edited_model_is_refused_by_its_folder(tmp_path, monkeypatch):
    def run(factor):
        def build(X, Y):
            return unfitted(X, factor * Y)

        return run_study(Study(["ei"], 1, 4, paths=Paths(points=8), model=build), tmp_path)

    monkeypatch.setattr(Results, "save", lambda results, folder: None)
    assert run(1).table.equals(run(1).table)
    with pytest.raises(InputError, match=r"the code of .* has changed"):
        run(2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"criteria": [Mine]}, "cannot build Mine .missing a required argument: 'shift'"),
        ({"criteria": [Criterion(UpperConfidenceBound, bet=1)]}, "unexpected keyword .*'bet'"),
        ({"criteria": [LogExpectedImprovement], "batch": 2}, "cannot choose a batch"),
        ({"criteria": [dict]}, "not a BoTorch acquisition function"),
        ({"model": "matern52"}, "model must be a function"),
        ({"model": Model("rbf", name=unfitted)}, "do not apply to a model of your own"),
    ],
)
def test_a_class_or_a_model_that_cannot_be_used_is_refused(settings, message):
    usual = {"criteria": ["ei"], "replicates": 1, "budget": 4, "paths": Paths(points=8)}
    with pytest.raises(InputError, match=message):
        run_study(Study(**usual | settings))
