import pytest
import torch
from botorch.acquisition import LogExpectedImprovement

from tests.bayes.examples import BRANIN_BOX, SQUARE, bowl, branin, cube, plain_model, uniform
from torchopt import BayesOptimizer, InputError
from torchopt.bayes import LookaheadExpectedImprovement, Real, TwoStepExpectedImprovement
from torchopt.bayes.acquisitions.horizon import horizon
from torchopt.bayes.acquisitions.step import Iteration
from torchopt.studies import Criterion, Paths, Study, run_study

GRID = {"x": Real(-5, 10, step=0.5), "y": Real(0, 15, step=0.5)}


def ask(space, criterion, left):
    optimizer = BayesOptimizer(space, criterion=criterion, budget=left and 8 + left, seed=0)
    for x, y in (15 * uniform(8, 2)).round().tolist():
        optimizer.tell({"x": x - 5, "y": y}, branin(x - 5, y))
    return optimizer.ask()


@pytest.mark.parametrize("space", [BRANIN_BOX, GRID], ids=["box", "grid"])
def test_the_lookahead_is_two_step_ei_with_two_left_and_ei_with_one(space):
    assert ask(space, "lookahead", 2) == ask(space, "two_step_ei", 2) != ask(space, "lookahead", 60)
    assert ask(space, "lookahead", 1) == ask(space, "ei", 1)


def test_on_paths_the_lookahead_ends_as_two_step_ei_does():
    criteria = ["two_step_ei", "lookahead", Criterion("lookahead", last_step_ei=False)]
    points = run_study(Study(criteria, 30, 3, paths=Paths(points=40))).record["point"]
    assert (points == points[:, :1]).all()


def test_the_acquisition_is_two_step_ei_with_two_left_and_ei_with_one():
    model, points = plain_model(2), uniform(3, 1, 2, seed=5)
    one, two = (LookaheadExpectedImprovement(model, cube(2), n, 0.9, 8) for n in (1, 2))
    assert torch.equal(two(points), TwoStepExpectedImprovement(model, cube(2), 0.9, 8)(points))
    assert torch.allclose(one(points).log(), LogExpectedImprovement(model, 0.9)(points))


def test_the_lookahead_explores_with_many_left_and_descends_near_the_end():
    model = plain_model(2, count=30)

    def deviation(remaining):
        point = LookaheadExpectedImprovement(model, cube(2), remaining, None, 8).optimize()[0]
        return model.posterior(point).variance.item()

    assert deviation(5) < deviation(1) < deviation(100)


def test_the_lookahead_does_not_explore_with_few_evaluations_for_each_dimension():
    def widening(dimensions):
        return horizon(Iteration(11, 40, None), dimensions).widening

    assert widening(50) < 1 < widening(10) < widening(8) == widening(2)


def test_on_paths_the_lookahead_gives_up_more_ei_the_more_evaluations_remain():
    def first_choice(budget):
        study = Study(["lookahead"], 40, budget, paths=Paths(points=48), initial_points=3)
        return run_study(study).measures["ei_ratio"][:, 0, 3].mean()

    assert first_choice(30) < first_choice(6) < first_choice(4) == 1


def test_the_lookahead_beats_ei_on_noisy_paths():
    """This fails if the widening is switched off, which leaves a gain of only a few percent."""
    paths = Paths(points=48, lengthscale=0.06, noise=0.2)
    regrets = run_study(Study(["ei", "lookahead"], 1000, 20, paths=paths)).measures["regret"]
    greedy, ahead = regrets[..., -1].T
    assert ahead.mean() + 2 * (ahead - greedy).std() / 1000**0.5 < 0.85 * greedy.mean()


def test_the_lookahead_is_the_default_with_a_budget():
    assert ask(BRANIN_BOX, None, 20) == ask(BRANIN_BOX, "lookahead", 20)
    assert ask(BRANIN_BOX, None, None) == ask(BRANIN_BOX, "ei", None)
    assert "two-step EI" in repr(BayesOptimizer(SQUARE, reward="fixed_incumbent"))
    with pytest.raises(InputError, match="reward applies only"):
        BayesOptimizer(SQUARE, criterion="lookahead", reward="fixed_incumbent")


def test_with_no_budget_the_lookahead_still_converges():
    assert BayesOptimizer(SQUARE, criterion="lookahead", seed=0).run(bowl, 20).value < 1e-5


def test_three_rows_give_a_mean_within_its_interval():
    optimizer = BayesOptimizer(SQUARE, direction="maximize")
    rows = [(0.1, 0.2, 55), (0.5, 0.9, 74), (0.8, 0.3, 75)]
    optimizer.tell_table([{"x": x, "y": y, "value": value} for x, y, value in rows])
    mean, low, high = optimizer.predict({"x": 0.0, "y": 1.0})
    assert low < 30 < mean < 80 < high
