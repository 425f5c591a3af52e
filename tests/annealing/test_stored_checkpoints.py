"""Files that earlier releases wrote part-way through a run still resume."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import torchopt as to
from tests.annealing import stored_runs
from torchopt.annealing.checkpoint.file import read_tree

pytestmark = pytest.mark.filterwarnings("ignore::torchopt.markov.MixingWarning")  # short runs

FIXTURES = Path(__file__).parent / "fixtures"


def stored(name, folder, version=1):
    path = Path(shutil.copy(FIXTURES / f"format-{version}" / f"{name}.safetensors", folder))
    return path, read_tree(path)


def assert_carried_over(result, saved):
    """The best, the history and the budget."""
    records, budget = saved["history"]["records"], saved["call"]
    assert result.problem.sign * result.value <= saved["run"]["best_energy"] + 1e-6
    assert json.dumps(result.history.records[: len(records)]) == json.dumps(records)
    assert result.history.seconds[len(records)] > saved["run"]["elapsed"]
    assert result.seed == saved["seed"]
    if budget["steps"]:
        assert 0 < saved["run"]["step"] < result.steps == budget["steps"]
        assert result.chains == saved["run"]["chains"]


@pytest.mark.parametrize(
    ("version", "name"),
    [(1, name) for name in stored_runs.FORMAT_1] + [(2, name) for name in stored_runs.FORMAT_2],
)
def test_a_stored_run_resumes(version, name, tmp_path):
    path, saved = stored(name, tmp_path, version)
    result = stored_runs.run(name, checkpoint=path)
    assert_carried_over(result, saved)
    is_portfolio = name.startswith("continuous") and saved["call"]["strategy"] is None
    assert result.strategy == ("portfolio" if is_portfolio else saved["strategy"]["name"])
    assert stored_runs.run(name, checkpoint=path).value == pytest.approx(result.value, abs=1e-6)


@pytest.mark.parametrize("name", [name for name in stored_runs.FORMAT_1 if name.endswith("batch")])
def test_the_chains_go_on_from_where_they_stood(name, tmp_path, monkeypatch):
    def look(strategy, run):
        raise LookupError(run.model.decode(run.population.states))

    path, saved = stored(name, tmp_path)
    monkeypatch.setattr(to.strategies.Batch, "advance", look)
    with pytest.raises(LookupError) as stop:
        stored_runs.run(name, checkpoint=path)
    assert stop.value.args[0].double().equal(saved["population"]["solutions"].double())


@pytest.mark.parametrize("name", [name for name in stored_runs.FORMAT_1 if name.startswith("tour")])
def test_a_strategy_with_a_new_state_version_resumes_from_the_saved_chains(
    name, tmp_path, monkeypatch
):
    path, saved = stored(name, tmp_path)
    kind = to.strategies.BY_NAME[saved["strategy"]["name"]]
    monkeypatch.setattr(kind, "state_version", 99)
    monkeypatch.setattr(kind, "restore", None)
    assert_carried_over(stored_runs.run(name, checkpoint=path), saved)


def test_a_resume_changes_strategy_if_the_engine_lacks_the_saved_one(tmp_path):
    path, saved = stored("tour-default", tmp_path)
    result = stored_runs.run("tour-default", checkpoint=path, engine="tensor")
    assert (saved["strategy"]["name"], result.strategy) == ("recombination", "independent")
    assert_carried_over(result, saved)


def test_format_1_has_no_digest_but_its_solutions_show_an_edit(tmp_path):
    path, saved = stored("continuous-default", tmp_path)
    best = saved["population"]["best_solutions"][saved["population"]["best_energies"].argmin()]
    old = stored_runs.PROBLEMS["continuous"]()
    edited = to.Continuous(
        lambda x: old.function(x) + 9 * torch.isclose(x, best).all(1), old.bounds
    )
    with pytest.raises(to.InputError, match=r"another problem .*was worth"):
        to.anneal(edited, steps=stored_runs.STEPS, checkpoint=path)
