"""What the search shows a criterion, and how it fills a batch."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from tests.bayes.examples import SQUARE, bowl, uniform
from torchopt import BayesOptimizer
from torchopt.bayes import Real
from torchopt.bayes.models import choose_device, devices


def told(space=SQUARE, count=20, **options):
    optimizer = BayesOptimizer(space, **{"seed": 0} | options)
    rows = uniform(count, 2).tolist()
    optimizer.tell_table([{"x": x, "y": y, "value": bowl(x, y)} for x, y in rows])
    return optimizer


@pytest.mark.parametrize("step", [None, 0.02], ids=["box", "grid"])
def test_a_batch_holds_the_optimum_and_no_near_replicates(step):
    batch = told(dict.fromkeys("xy", Real(0, 1, step=step)), budget=28).ask(8)
    assert min(bowl(**point) for point in batch) < 1e-3
    assert pdist([[point["x"], point["y"]] for point in batch]).min() > 0.1


def test_a_batch_is_filled_even_where_there_is_no_room_to_keep_it_apart():
    narrow = [lambda x, y: bowl(x, y) - 0.05**2]
    batch = told(constraints=narrow, criterion="ei").ask(3)
    assert max(bowl(**point) for point in batch) <= 0.05**2 + 1e-9
    assert pdist([[point["x"], point["y"]] for point in batch]).min() > 0.02


def test_a_failure_does_not_rule_out_a_category_that_was_never_tried():
    optimizer = BayesOptimizer({"x": (0, 1), "kind": ["a", "b", "c"]}, seed=0, initial=0)
    runs = [{"x": x / 6, "kind": "ab"[x % 2], "value": (x - 2) ** 2} for x in range(6)]
    optimizer.tell_table(runs)
    optimizer.tell({"x": 1.0, "kind": "b"}, None)
    points = torch.tensor([[0.3, 0, 0, 1], [0.99, 0, 1, 0]], dtype=torch.float64)
    assert optimizer._campaign.models().is_safe(points).tolist() == [True, False]


def test_a_step_shows_the_observations_but_not_the_pending_points():
    def spy(step):
        steps.append(step)
        return step.mean

    steps = []
    optimizer = told(criterion=spy)
    optimizer.ask(2)
    assert torch.allclose(steps[-1].x, uniform(20, 2)[None])
    assert steps[-1].y.argsort().tolist() == [np.argsort(-optimizer.history["value"][:20]).tolist()]


def test_a_criterion_of_pure_noise_owes_nothing_to_ei():
    def coin(step):
        return step.uniform(step.mean.shape[-1])

    optimizer, regrets = told(count=8, criterion=coin), []
    for _ in range(30):
        regrets.append(bowl(**optimizer.ask()))
    assert np.median(regrets) > 0.6 * bowl(*uniform(1000, 2).T).median()


def test_a_criterion_that_scores_a_set_is_refined_around_its_own_favourites():
    def near_the_middle(step):
        return -(step.points - 0.5).norm(dim=-1) + 0 * step.uniform(1)

    point = told(count=8, criterion=near_the_middle).ask()
    assert point == pytest.approx({"x": 0.5, "y": 0.5}, abs=0.01)


def test_auto_leaves_cuda_alone_until_the_model_is_large(monkeypatch):
    monkeypatch.setattr(devices, "resolve_device", lambda device: f"resolved {device}")
    assert choose_device("auto", 100).type == "cpu"
    assert choose_device("auto", devices.GPU_OBSERVATIONS) == "resolved auto"
    assert choose_device("cuda", 1) == "resolved cuda"
