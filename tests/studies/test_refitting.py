import numpy as np
import pytest
import torch

from torchopt import BayesOptimizer
from torchopt.runtime.errors import InputError
from torchopt.studies import Criterion, Function, Model, Paths, Study, run_study
from torchopt.studies.simulate import chunks

SQUARE = [(-1, 3), (10, 20)]


def bowl(x):
    return (x[:, 0] - 0.5) ** 2 + (x[:, 1] / 5 - 3.5) ** 2 + 7


def test_every_criterion_beats_random_search_on_a_botorch_function(device):
    criteria = ["random", "ei", Criterion("two_step_ei", num_fantasies=8), optimism]
    study = Study(criteria, 8, 26, initial_points=16, function=Function("Branin"))
    results = run_study(study, device=device)
    medians = results.compare()["median"]
    assert (medians[1:] < 0.3 * medians["random"]).all()

    table = results.table
    x, y = table["x1"], table["x2"]
    branin = (y - 5.1 * (x / 2 / np.pi) ** 2 + 5 * x / np.pi - 6) ** 2
    assert np.allclose(table["value"], branin + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10)
    best = table.groupby(["criterion", "replicate"], observed=True)["value"].cummin()
    assert np.allclose(table["regret"], best - 0.397887)
    assert results.compare("distance")["median"]["ei"] < 0.03  # from the nearest of three


def test_refitted_replicates_agree_between_chunk_sizes():
    study = Study(["ei", "two_step_ei"], 24, 6, 0, Paths(points=24), None, Model(refit=True), 3)
    whole, halves = (run_study(study, chunk_size=size).measures["regret"] for size in (24, 12))
    assert np.array_equal(whole[..., :3], halves[..., :3])
    gap = (whole - halves)[..., -1]
    assert (np.abs(gap.mean(0)) <= 3 * gap.std(0) / 24**0.5).all()


def test_a_users_function_needs_no_known_optimum_and_may_use_numpy():
    def in_numpy(step):
        return step.log_ei.numpy()

    function = Function(lambda x: -bowl(x.numpy()), bounds=SQUARE, direction="maximize")
    criteria = [in_numpy, Criterion("iago", num_paths=16, num_fantasies=2)]
    results = run_study(Study(criteria, 3, 11, function=function, initial_points=8), device="cpu")
    best = results.table.loc[results.table["value"].idxmax()]
    assert [best["x1"], best["x2"]] == pytest.approx([0.5, 17.5], abs=0.3)
    assert (best["regret"], best["distance"]) == (0, 0)
    assert "No optimum is known" in str(results)


def steep(x):
    """Return values that need a warp, with failures in one region and a penalty in another."""
    value = (4 * bowl(x) - 28).exp()
    return value.where(x[:, 0] < 2.3, torch.nan).where(x[:, 1] > 11.3, 1e15)


def optimism(step):
    return step.mean + step.sd


@pytest.mark.parametrize(("criterion", "batch"), [("ei", 3), ("lookahead", 1), (optimism, 1)])
def test_the_first_replicate_is_the_optimiser_with_that_seed(criterion, batch):
    function = Function(steep, None, SQUARE, "minimize")
    study = Study([criterion], 3, 11, seed=4, function=function, batch=batch)
    table = run_study(study, device="cpu").table.set_index("replicate")[["x1", "x2"]]
    space = dict(zip(["x1", "x2"], SQUARE, strict=True))
    optimizer = BayesOptimizer(space, budget=11, criterion=criterion, seed=4, device="cpu")
    for size in [5] + [batch] * (6 // batch):
        points = optimizer.ask(size)
        for point in points:
            value = steep(torch.tensor([[point["x1"], point["x2"]]], dtype=torch.float64))
            optimizer.tell(point, value.item())
    # A batch rounds differently, and each search magnifies what the last one left.
    assert np.allclose(table.loc[0], optimizer.history[["x1", "x2"]], rtol=0, atol=0.02)
    assert not np.allclose(table.loc[0], table.loc[1], atol=0.1)


def test_a_criterion_of_pure_noise_does_no_better_than_random_search():
    def coin(step):
        return step.uniform(step.mean.shape[-1])

    function = Function(bowl, None, SQUARE, "minimize", 7)
    study = Study(["random", coin], 40, 8, function=function, initial_points=5)
    values = (
        run_study(study, device="cpu").table.query("evaluation > 5").groupby("criterion")["value"]
    )
    assert abs(values.mean().diff().iloc[1]) < 3 * np.hypot(*values.sem())


def test_with_noise_a_function_is_judged_at_the_point_that_the_model_recommends(device):
    def patchy(x):
        return bowl(x).where(x[:, 0] < 2.5, torch.nan)

    function = Function(patchy, None, SQUARE, "minimize", 7, noise=0.3)
    study = Study(["ei"], 12, 24, function=function, initial_points=20, batch=4)
    results = run_study(study, device=device)
    errors = (results.table["observed"] - results.table["value"]).dropna()
    assert errors.std() == pytest.approx(0.3, rel=3 / (2 * len(errors)) ** 0.5)
    truth, seen = (results.record[name][:, 0] for name in ("value", "observed"))
    regret = results.measures["regret"][:, 0, -1]
    assert np.isclose(regret[:, None], -7 - truth).any(1).all()
    assert -7 - np.nanmax(truth, 1).mean() < regret.mean()
    assert regret.mean() < -7 - truth[range(12), np.nanargmax(seen, 1)].mean()


@pytest.mark.parametrize("bad", [1e200, np.nan])
def test_a_region_of_unusable_values_does_not_stop_the_study(bad):
    function = Function(lambda x: bowl(x).where(x[:, 0] < 2, bad), None, SQUARE, "minimize", 7)
    results = run_study(Study(["ei"], 4, 10, function=function, initial_points=7))
    regret = results.measures["regret"][:, 0]
    assert np.isfinite(results.record["point"]).all()
    assert regret[:, -1].mean() < regret[:, 6].mean()
    assert ("gave no finite value" in str(results)) == np.isnan(bad)


def test_an_optimum_that_is_beaten_is_reported():
    function = Function(bowl, None, SQUARE, "minimize", optimum=8)
    results = run_study(Study(["ei"], 5, 8, function=function, initial_points=8))
    assert results.measures["regret"].min() == 0
    assert "The stated optimum was beaten" in str(results)


@pytest.mark.parametrize(
    ("function", "message"),
    [(torch.sin, "one value a point"), (lambda x: x[:, 0] * np.nan, "never returned a finite")],
)
def test_a_faulty_function_is_refused(function, message):
    with pytest.raises(InputError, match=message):
        run_study(Study(["ei"], 3, 2, function=Function(function, None, SQUARE, "minimize")))


@pytest.mark.gpu
def test_auto_keeps_a_small_study_on_the_cpu_and_a_function_where_it_can_run(capsys, monkeypatch):
    function = Function(lambda x: bowl(x.numpy()), None, SQUARE, "minimize")
    assert "cpu" in run_study(Study(["ei"], 2, 4, function=function)).origin["device"]
    monkeypatch.setattr(chunks, "_GPU_START", 0)
    assert "cuda" in run_study(Study(["ei"], 2, 4, function=function)).origin["device"]
    assert "is evaluated on cpu" in capsys.readouterr().err
