import numpy as np
import pytest
import torch

from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.studies import Criterion, Model, Paths, Study, run_study
from torchopt.studies.simulate.searches import first_best
from torchopt.studies.simulate.simulation import Simulation

EVERY_KIND = [
    "ei",
    "two_step_ei",
    "lookahead",
    "widened_ei",
    Criterion("two_step_ei", reward="fixed_incumbent", last_step_ei=False),
    Criterion("two_step_ei", reward="second_step"),
    Criterion("three_step_ei", num_fantasies=4),
    Criterion("iago", num_paths=32, num_fantasies=3),
    "random",
]


@pytest.mark.parametrize("paths", [Paths(points=13, lengthscale=0.04), Paths("rbf", 2, 9, 0.5)])
def test_a_replicate_is_the_same_alone_and_in_any_chunk(paths, device):
    study = Study(EVERY_KIND, replicates=11, budget=5, paths=paths)
    together = run_study(study, device=device).record
    in_fours = run_study(study, device=device, chunk_size=4).record
    alone = Simulation(study, torch.device(device)).run(range(6, 7))
    for name in ["point", "value", "value_if_last", "maximum"]:
        assert np.array_equal(in_fours[name], together[name])
        assert np.array_equal(alone[name][0], together[name][6])


def test_criteria_share_their_paths_and_first_points_and_never_repeat_a_point():
    study = Study(EVERY_KIND, 6, budget=8, initial_points=2, paths=Paths(points=8))
    results = run_study(study, device="cpu")
    points, values = results.record["point"][..., 0], results.record["value"]
    assert (points[:, :, :2] == points[:, :1, :2]).all()
    assert len(np.unique(points[:, 0, 0])) > 1
    assert (np.sort(points) == np.arange(8) / 7).all()
    assert (np.sort(values) == np.sort(values)[:, :1]).all()
    assert not results.measures["regret"][..., -1].any()
    assert not results.measures["distance"][..., -1].any()


def test_adding_a_criterion_changes_no_other_and_a_seed_changes_all():
    def values(criteria, seed):
        return run_study(Study(criteria, 5, 4, seed, Paths(points=16))).record["value"][:, -1]

    assert np.array_equal(values(["random"], 0), values(["two_step_ei", "random"], 0))
    assert (values(["random"], 0) != values(["random"], 1)).all()


def test_regret_if_last_is_the_regret_of_a_study_with_that_budget():
    def run(budget):
        criteria = ["ei", "two_step_ei", "random", Criterion("three_step_ei", num_fantasies=4)]
        return run_study(Study(criteria, 30, budget, paths=Paths(points=16))).measures

    long, short = run(5), run(3)
    assert np.array_equal(long["regret_if_last"][:, :3, 2], short["regret"][:, :3, 2])
    assert not np.array_equal(long["regret"][:, 1, 2], short["regret"][:, 1, 2])
    assert np.isnan(long["regret_if_last"][:, 3, :-1]).all()
    assert np.array_equal(long["regret_if_last"][..., -1], long["regret"][..., -1])


def test_only_the_last_evaluation_goes_to_ei():
    criteria = ["ei", "two_step_ei", Criterion("two_step_ei", last_step_ei=False)]
    results = run_study(Study(criteria, 40, 4, paths=Paths(points=32)))
    ratio, points = results.measures["ei_ratio"], results.record["point"]
    assert np.isnan(ratio[..., 0]).all()
    assert (ratio[:, 0, 1:] == 1).all()
    assert (ratio[:, 1, -1] == 1).all()
    assert 0 < ratio[:, 2, -1].min() < 0.99
    assert np.array_equal(points[:, 1, :-1], points[:, 2, :-1])


def test_a_wrong_kernel_costs_regret_on_the_same_paths():
    def run(model):
        return run_study(Study(["ei"], 1000, 8, paths=Paths(points=48), model=model))

    known, wrong = run(None), run(Model("rbf", lengthscale=1.0))
    assert np.array_equal(known.record["maximum"], wrong.record["maximum"])
    assert "misspecified" in str(wrong)
    loss = (wrong.measures["regret"] - known.measures["regret"])[:, 0, -1]
    assert loss.mean() > 4 * loss.std() / len(loss) ** 0.5


def test_on_noisy_paths_regret_is_that_of_the_point_with_the_best_posterior_mean(device):
    paths = Paths(points=6, lengthscale=0.3, noise=0.5)
    results = run_study(Study(["ei", "two_step_ei"], 40, 8, paths=paths), device=device)
    x, truth, seen = (results.record[name][:, 1] for name in ("point", "value", "observed"))
    assert (seen - truth).std() == pytest.approx(0.5, rel=3 / (2 * seen.size) ** 0.5)
    r = 5**0.5 * np.abs(x - x.swapaxes(1, 2)) / 0.3
    prior = (1 + r + r * r / 3) * np.exp(-r)
    means = prior @ np.linalg.solve(prior + 0.25 * np.eye(8), seen[..., None])
    expected = results.record["maximum"] - truth[range(40), means[..., 0].argmax(1)]
    assert np.allclose(results.measures["regret"][:, 1, -1], expected)
    assert (expected > results.record["maximum"] - truth.max(1)).any()


def test_near_ties_go_to_the_lowest_allowed_index():
    scores = torch.tensor(
        [[1, 2, 2 + 4e-15], [1, 2, 2 + 1e-12], [9, -3, -3], [0, -np.inf, -np.inf], [0, 1, np.inf]],
        dtype=torch.float64,
    )
    allowed = torch.tensor([False, True, True]).expand(5, 3)
    assert first_best(scores, allowed).tolist() == [1, 2, 1, 1, 2]


def test_a_users_function_serves_as_a_criterion():
    def optimism(step, beta=2.0):
        return step.mean + beta * step.sd

    def thompson(step):
        return step.sample(1)[:, 0].numpy()

    def patient(step):
        return step.variance if step.remaining > 2 else step.log_ei

    criteria = ["random", optimism, Criterion(optimism, beta=1), thompson, patient]
    results = run_study(Study(criteria, 200, 8, paths=Paths(points=32)), device="cpu")
    assert results.labels[1:] == ["optimism", "optimism(beta=1)", "thompson", "patient"]
    assert (results.compare()["difference_high"][1:] < 0).all()
    assert results.uses_budget.tolist() == [False, False, False, False, True]


@pytest.mark.parametrize("refit", [False, True])
def test_a_step_shows_the_observations(refit):
    shown = []

    def spy(step):
        shown.append((step.x.numpy(), step.y.numpy()))
        return step.log_ei

    study = Study([spy], 3, 6, 0, Paths(points=16), None, Model(refit=refit), 3, batch=2)
    record = run_study(study, device="cpu").record
    assert [x.shape[1] for x, _ in shown] == [3, 3, 5]
    assert np.array_equal(shown[-1][0], record["point"][:, 0, :5])
    assert np.array_equal(shown[-1][1].argsort(), record["value"][:, 0, :5].argsort())


def test_a_batch_is_chosen_without_its_results_and_spreads_out(device):
    def run(batch, criteria=("ei",)):
        study = Study(criteria, 300, 9, paths=Paths(points=64), batch=batch)
        return run_study(study, device=device)

    single, batched = run(1), run(8, ["ei", "random"])
    assert np.array_equal(single.record["point"][:, 0, :2], batched.record["point"][:, 0, :2])
    regrets = [single.compare()["mean"]["ei"], *batched.compare()["mean"]]
    assert 1.2 * regrets[0] < regrets[1] < 0.8 * regrets[2]
    assert "in batches of 8" in str(batched)


def test_a_criterion_may_edit_what_it_is_shown():
    def tidy(step):
        return step.mean + step.sd

    def careless(step):
        step.mean += step.variance.sqrt_()
        step.points.zero_()
        return step.mean

    points = run_study(Study([tidy, careless], 10, 6, paths=Paths(points=16))).record["point"]
    assert np.array_equal(points[:, 0], points[:, 1])


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        (lambda step: step.mean[0], r"must return scores of shape \[3, 8\]"),
        (lambda step: step.gain.log(), "gave NaN at evaluation 2"),
    ],
)
def test_a_faulty_criterion_is_named(criterion, message):
    with pytest.raises(InputError, match=f"criterion mine {message}"):
        run_study(Study([Criterion(criterion, "mine")], 3, 3, paths=Paths(points=8)))


def test_global_state_is_neither_used_nor_changed():
    study = Study(EVERY_KIND, 3, 4, paths=Paths(dimensions=2, points=10))
    state, expected = torch.get_rng_state(), Simulation(study, CPU).run(range(3))["value"]
    assert torch.equal(torch.get_rng_state(), state)
    with torch.device("meta"):
        assert np.array_equal(Simulation(study, CPU).run(range(3))["value"], expected)


@pytest.mark.parametrize(
    ("paths", "budget", "regret", "difference", "error"),
    [
        (Paths("matern52", 1, 256, 0.05), 10, 0.2371, -0.0067, 0.0014),
        (Paths("matern52", 1, 256, 0.2), 5, 0.1016, -0.0041, 0.0007),
        (Paths("matern52", 2, 256, 0.3), 10, 0.1754, -0.0063, 0.0010),
    ],
)
@pytest.mark.real_gpu("65,536 paths")
def test_the_reference_figures_are_reproduced(paths, budget, regret, difference, error, device):
    """The reference has 65,536 paths. A GPU matches that; the CPU only catches gross errors."""
    sizes = (4096, 64) if device == "cpu" else (65_536, 65_536)
    ei = run_study(Study(["ei"], sizes[0], budget, paths=paths), device=device).compare().iloc[0]
    assert abs(ei["mean"] - regret) < 3 * ei["standard_error"] * (1 + sizes[0] / 65_536) ** 0.5
    both = Study(["ei", "two_step_ei"], sizes[1], budget, paths=paths)
    paired = run_study(both, device=device).compare().iloc[1]
    assert abs(paired["difference"] - difference) < 3 * np.hypot(paired["difference_error"], error)
