import shutil
from pathlib import Path

import numpy as np
import pytest

from torchopt.runtime.errors import InputError
from torchopt.studies import Criterion, Paths, Results, Study, run_study
from torchopt.studies.storage.folder import Folder

SAVED = Path(__file__).parent / "saved" / "version1"
CHUNK = "chunks/000000004-000000007.safetensors"


def study(seed=0, criteria=("ei", "two_step_ei", "random")):
    return Study(criteria, 12, 4, seed, Paths(points=16))


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != "lock"}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A folder of `study()` in which only the middle chunk is finished. No report is drawn."""
    monkeypatch.setattr(Results, "save", lambda results, folder: None)
    return Path(shutil.copytree(SAVED, tmp_path / "saved"))


def test_a_saved_folder_resumes_to_the_same_result_with_another_chunk_size(saved, capsys, device):
    with pytest.raises(InputError, match="only 4 of 12 replicates are done"):
        Results.read(saved)
    before = (saved / CHUNK).read_bytes()
    (saved / "chunks" / ".1234.000000000-000000003.safetensors").write_text("cut short")
    run_study(study(), saved, chunk_size=5, device=device)

    assert "resuming: 4 of 12" in capsys.readouterr().err
    assert (saved / CHUNK).read_bytes() == before
    assert not list(saved.glob("chunks/.*"))
    resumed, fresh = Results.read(saved), run_study(study())
    for name in ["regret", "distance", "regret_if_last"]:
        assert np.allclose(resumed.measures[name], fresh.measures[name], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (study(seed=1), "seed was 0 and is now 1"),
        (study(criteria=["ei"]), r'criteria was \["ei", "two_step_ei", "random"\] and is now'),
        (
            study(criteria=["ei", Criterion("two_step_ei", "two_step_ei", False), "random"]),
            "criteria.two_step_ei.last_step_ei was true and is now false",
        ),
    ],
)
def test_other_settings_are_refused_by_name(saved, other, message):
    before = contents(saved)
    with pytest.raises(InputError, match=f"made with other settings .{message}"):
        run_study(other, saved)
    assert contents(saved) == before


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (CHUNK, lambda data: data[:-9], "this chunk is damaged"),
        (
            CHUNK,
            lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
            "this chunk is damaged",
        ),
        (CHUNK, lambda data: b"", "this chunk is damaged"),
        ("study.json", lambda data: data[:50], "this is damaged"),
        ("study.json", lambda data: b"[]", "this is damaged"),
        ("study.json", lambda data: data.replace(b'study": 1', b'study": 3'), "format 3 is newer"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(saved, name, damage, message):
    (saved / name).write_bytes(damage((saved / name).read_bytes()))
    before = contents(saved)
    with pytest.raises(InputError, match=f"{Path(name).name}: {message}"):
        run_study(study(), saved)
    assert contents(saved) == before


def test_a_version_1_folder_with_a_users_function_resumes_unless_it_was_edited(saved):
    folder = Path(shutil.copytree(SAVED.with_name("version1_function"), saved / "function"))
    code = (folder / "mine.py").read_text()
    (folder / "mine.py").write_text(code.replace("0.3", "0.45"))
    with pytest.raises(InputError, match="the code of function has changed"):
        run_study(folder / "study.toml", folder)
    (folder / "mine.py").write_text(code)
    results = run_study(folder / "study.toml", folder)
    assert np.isnan(results.measures["ei_ratio"]).sum(-1).tolist() == [[3]] * 4  # first points
    assert "without the optimiser's warping" in str(results)
    assert Results.read(folder).table.equals(results.table)


@pytest.mark.parametrize(
    ("name", "regrets"),
    [
        ("paths", [0.68997918] * 3 + [0.62082623] * 2 + [0]),
        ("branin", [0.34188693, 14.77572785, 3.24955938, 1.89773601]),
        ("function", None),  # its regrets are measured from the best value of the whole study
    ],
)
def test_a_version_2_folder_keeps_its_replicates_and_finishes(saved, name, regrets):
    folder = Path(shutil.copytree(SAVED.with_name(f"version2_{name}"), saved / name))
    before = contents(folder / "chunks")
    results = run_study(folder / "study.toml", folder)
    assert before.items() < contents(folder / "chunks").items()
    assert Results.read(folder).table.equals(results.table)
    assert not regrets or results.measures["regret"][:2, :, -1].ravel() == pytest.approx(regrets)


@pytest.mark.parametrize(
    "code",
    [
        "P = {'b': 2}\ndef mine(step):\n    return step.mean + P['b'] * step.sd",
        "class U:\n    def __call__(_, s):\n        return s.mean + 2 * s.sd\nmine = U()",
        "B, log = 2, []\ndef mine(s):\n    log.append(0)\n    return sum(B * s.sd for _ in 'a')",
    ],
)
def test_edited_code_is_refused_and_unchanged_code_resumes(code, saved):
    def run(source):
        exec(source, scope := {"__name__": "user"})
        return run_study(study(criteria=[scope["mine"]]), saved / "own"), scope["mine"]

    first, used = run(code)
    assert run(code + "\n# a remark")[0].table.equals(first.table)
    assert run_study(study(criteria=[used]), saved / "own").table.equals(first.table)
    with pytest.raises(InputError, match=r"the code of .* has changed"):
        run(code.replace("2", "-50"))


def test_a_chunk_is_valid_only_in_its_own_place(saved):
    (saved / CHUNK).rename(saved / "chunks" / "000000000-000000003.safetensors")
    with pytest.raises(InputError, match="from another run"):
        run_study(study(), saved)


def test_a_folder_in_use_is_refused(saved):
    with Folder(saved).claimed(study()), pytest.raises(InputError, match="another proc"):
        run_study(study(), saved)


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("precious")
    with pytest.raises(InputError, match=r"results\.csv is not a study's"):
        run_study(study(), tmp_path)
    with pytest.raises(InputError, match="this is a file"):
        run_study(study(), tmp_path / "results.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
