import runpy
from pathlib import Path

import pytest

import torchopt as to

EXAMPLES = sorted((Path(__file__).parents[1] / "scripts" / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_from_any_folder_and_draws_its_result(
    example, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(example), run_name="__main__").get("result")
    assert (tmp_path / f"{example.stem}.png").stat().st_size > 10_000
    assert "is not compiled" not in capsys.readouterr().err
    assert not isinstance(result, to.Result) or result.feasible
