"""These tests check that a search goes on from a checkpoint, also from an earlier release's."""

import shutil
from pathlib import Path

import pytest

import torchopt as to
from tests.annealing.tensor.examples import rastrigin
from tests.problems.continuous import stored_runs
from torchopt.annealing.checkpoint.file import read_tree

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("constraints", [None, {"sum": lambda x: 1.5 - x.sum(1)}])
def test_a_resumed_search_ends_as_if_left_alone(constraints, tmp_path):
    problem = to.Continuous(
        rastrigin, [(-5, 5)] * 3, integrality=[1, 0, 0], constraints=constraints
    )
    options = {"evaluations": 1500, "seed": 0, "device": "cpu"}
    whole, options["checkpoint"] = to.anneal(problem, **options), tmp_path / "run"
    stopped = to.anneal(problem, callback=lambda record: record.steps > 150, **options)
    resumed = to.anneal(problem, **options)
    assert resumed.solutions.equal(whole.solutions)
    assert stopped.evaluations < resumed.evaluations == whole.evaluations


@pytest.mark.parametrize("name", stored_runs.CALLS)
def test_a_checkpoint_of_format_2_resumes_within_its_budget(name, tmp_path):
    path = shutil.copy(FIXTURES / "format-2" / f"{name}.safetensors", tmp_path)
    saved = read_tree(Path(path))
    spent = saved["engine"]["ranks"][0]["objective"]["figures"][1]
    result = stored_runs.run(name, checkpoint=path)
    assert result.feasible
    assert result.value <= saved["run"]["best_energy"]
    assert spent < result.evaluations <= stored_runs.CALLS[name].get("evaluations", 1e9)
    assert result.history.steps[len(saved["history"]["records"]) - 1] == saved["run"]["step"]
