"""Every kind of move at once in a kernel. All the tests share one problem, and so one kernel."""

import itertools

import pytest
import torch

import torchopt as to
from torchopt.variables import Integers, Labels, Permutation, Reals

POINTS = torch.rand(16, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
RUN = {"steps": 30_000, "chains": 2, "seed": 0, "device": "cpu", "engine": "fused"}


def cost(order, side, counts, shares):
    misplaced = (order - torch.arange(16)).abs().sum(1)
    borders = (side[:, 1:] != side[:, :-1]).sum(1)
    return misplaced + borders + (counts - 3).square().sum(1) + (shares - 0.25).square().sum(1)


def problem():
    variables = {
        "order": Permutation(16, fixed={0: 0}, near=POINTS),
        "side": Labels(4, 2, fixed={0: 1}, edges=list(itertools.pairwise(range(4)))),
        "counts": Integers(2, 0, 6),
        "shares": Reals(2, 0, 1),
    }
    total = {"total": lambda order, side, counts, shares: (counts.sum(1) - 8).abs()}
    return to.Energy(cost, variables, constraints=total)


def test_all_the_kinds_reach_their_optimum_together():
    result = to.anneal(problem(), **RUN)
    assert result.solution["counts"].tolist() == [4, 4]
    assert result.value == pytest.approx(2, abs=0.1)


def test_compiled_samples_follow_the_gibbs_law():
    observables = {
        "borders": lambda state: (state["side"].diff() != 0).sum(1),
        "even split": lambda state: state["counts"][:, 0] == 4,
        "share": lambda state: state["shares"][:, 0],
    }
    options = {"chains": 50, "burn_in": 20_000, "thin": 2000, "seed": 0, "device": "cpu"}
    found = to.sample(problem(), [1.0], 20, observables=observables, **options).table.iloc[0]
    grid = torch.linspace(0, 1, 1001)
    expected = {
        "borders": 3 * torch.tensor(-1.0).sigmoid(),
        "even split": (-2 * torch.arange(-2.0, 3).square()).softmax(0)[2],
        "share": grid @ (-(grid - 0.25).square()).softmax(0),
    }
    for name, value in expected.items():
        assert abs(found[name] - value) < 4 * found[f"{name}_error"] < 0.2 * value, name


def test_a_resumed_run_is_the_same_run(tmp_path):
    saving = RUN | {"checkpoint": tmp_path / "run", "checkpoint_every": 0}
    assert to.anneal(problem(), callback=lambda now: now.steps > 9000, **saving).steps < 30_000
    assert to.anneal(problem(), **saving).values.equal(to.anneal(problem(), **RUN).values)


@pytest.mark.gpu
def test_a_gpu_makes_the_same_run_as_the_cpu():
    short = RUN | {"steps": 600, "schedule": 1.0}
    expected, found = (to.anneal(problem(), **short | {"device": on}) for on in ("cpu", "cuda"))
    torch.testing.assert_close(found.solutions, expected.solutions)
