from pathlib import Path

import pytest
from botorch.acquisition import qLogNoisyExpectedImprovement, qUpperConfidenceBound

from torchopt.runtime.errors import InputError
from torchopt.studies import Function, Paths, Study

SETTINGS = """\
criteria = ["ei", "two_step_ei"]
replicates = 10000
budget = 10
seed = 0
[paths]
kernel = "matern52"
dimensions = 1
points = 256
lengthscale = 0.05
"""
HEAD = SETTINGS.split("[paths]")[0]


def read(tmp_path, text):
    (tmp_path / "study.toml").write_bytes(text.encode())
    return Study.read(tmp_path / "study.toml")


def test_a_file_and_python_give_the_same_study(tmp_path):
    expected = Study(["ei", "two_step_ei"], 10_000, 10, paths=Paths(lengthscale=0.05)).describe()
    spelt_out = '{ name = "two_step_ei", reward = "total", last_step_ei = true }'
    as_typed = SETTINGS.replace("10000", "1e4").replace('"two_step_ei"', spelt_out)
    assert read(tmp_path, SETTINGS).describe() == expected
    assert read(tmp_path, "\ufeff" + as_typed.replace("\n", "\r\n")).describe() == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replicates", "replicate", "unknown key 'replicate' .did you mean 'replicates'"),
        ("lengthscale", "lenghtscale", r"unknown key in \[paths\] 'lenghtscale' .did you mean"),
        ("[paths]", "[path]", "unknown key 'path'"),
        ("[paths]", "[[paths]]", "expected a table"),
        ("[paths]", "[model]\nrefitt = true\n[paths]", "'refitt'"),
        ("[paths]", "[model]\nrefit = 'no'\n[paths]", "refit must be true or false"),
        ("[paths]", "[function]\nname = 'branin'\n[paths]", "needs one objective"),
        ("budget = 10\n", "", "the key 'budget' is missing"),
        ("budget = 10", "budget = 300", "more than the paths' 256 points"),
        ("budget = 10", "budget = 2.5", "budget must be a whole number, from 1 to 1,000, not 2.5"),
        ("budget = 10", "budget = ten", "line 3"),
        ("10000", "0", "replicates must be"),
        ("10000", "true", "replicates must be"),
        ("seed = 0", "batch = 0", "batch must be"),
        ("seed = 0", "seed = -1", "seed must be"),
        ("seed = 0", "initial_points = 11", "initial_points must be a whole number, from 1 to 10"),
        ('"ei", "two_step_ei"', "", "criteria must be a list"),
        ('"ei",', '"two_step_ei",', "2 criteria are called 'two_step_ei'"),
        ('"ei"', '"twostep"', "unknown criterion 'twostep' .did you mean 'two_step_ei'"),
        ('"ei"', '"three_step_ei"', "64 points at most"),
        ('"ei"', '{ name = "ei", beta = 1 }', "unknown option of ei 'beta'"),
        ('"ei"', '{ name = "iago", num_paths = 0 }', "num_paths must be"),
        ('"ei"', '{ name = "two_step_ei", rewards = "total" }', "did you mean 'reward'"),
        ('"ei"', '{ name = "two_step_ei", reward = "sum" }', "unknown reward 'sum'"),
        ('"ei"', '{ reward = "total" }', "'name' is missing"),
        ('"ei"', '"mine.py:f"', "there is no file"),
        ('"ei"', '"math:nothing"', "math has no function 'nothing'"),
        ('"ei"', '"no_such_module:f"', "No module named"),
        ('"matern52"', '"matern"', "unknown kernel 'matern'"),
        ("256", "1e12", "points must be a whole number, from 2 to 4,096"),
        ("dimensions = 1", "dimensions = 3\ndesign = 'grid'", "do not fill a grid .* use 216"),
        ("0.05", "-1", "lengthscale must be"),
        ("0.05", "0.05\nnoise = -1", "noise must be"),
        ("0.05", "nan", "lengthscale must be"),
        ("0.05", "[0.1, 0.2]", "or a list of 1"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"study.toml: .*{message}"):
        read(tmp_path, SETTINGS.replace(old, new, 1))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name = 'hartman'", "did you mean 'hartmann'"),
        ("name = 'branin'\ndimensions = 3", "branin has 2 dimensions, not 3"),
        ("name = 'hartmann'\ndimensions = 5", "BoTorch cannot build hartmann"),
        ("name = 'ackley'\nbounds = [[1, 2]]", "No global optimum found"),
        ("name = 'branin'\ndirection = 'maximize'", "has its own direction"),
        ("name = 'branin'\n[model]\nrefit = false", "refit cannot be false"),
        ("name = 'math:sin'\nbounds = [[0, 1]]", "needs bounds, and a direction"),
        ("name = 'math:sin'\nbounds = [[1, 0]]\ndirection = 'minimize'", "low below high"),
        ("name = 'math:sin'\nbounds = [[0, 1, 2]]\ndirection = 'minimize'", "lists of 2 finite"),
    ],
)
def test_a_mistake_in_a_function_is_named(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"{HEAD}[function]\n{table}")


def test_botorchs_functions_bring_their_direction_and_take_another_box():
    def described(*arguments, **options):
        return Study(["ei"], 1, 5, function=Function(*arguments, **options)).describe()["function"]

    assert described("cosine8")["direction"] == "maximize"
    assert described("six_hump_camel")["direction"] == "minimize"
    assert described("ackley", bounds=[(-5, 10)] * 3)["optimizers"] == [[0, 0, 0]]
    assert described("michalewicz", 3)["optimum"] is None


def test_users_code_is_found_beside_the_file(tmp_path):
    (tmp_path / "mine.py").write_text("def bound(step, shift):\n    return step + shift\n")
    text = SETTINGS.replace('"ei"', '{ name = "mine.py:bound", shift = 1 }')
    criterion = read(tmp_path, text).criteria[0]
    assert (criterion.label, criterion.function(2, **criterion.options)) == ("bound(shift=1)", 3)


def test_a_file_expresses_noise_batches_a_model_and_botorchs_classes(tmp_path):
    (tmp_path / "mine.py").write_text("def build(X, Y):\n    pass\n")
    classes = '"qLogNoisyExpectedImprovement", { name = "qUpperConfidenceBound", beta = 2 }'
    head = HEAD.replace('"two_step_ei"', classes) + 'batch = 4\nmodel = "mine.py:build"\n'
    study = read(tmp_path, head + '[function]\nname = "branin"\nnoise = 0.5')
    assert [criterion.function for criterion in study.criteria[1:]] == [
        qLogNoisyExpectedImprovement,
        qUpperConfidenceBound,
    ]
    assert (study.batch, study.objective.noise, study.model.name.__name__) == (4, 0.5, "build")


def test_the_shipped_settings_are_valid():
    files = list((Path(__file__).parents[2] / "scripts").rglob("study_*.toml"))
    assert files
    assert all(Study.read(file).criteria[0].label == "ei" for file in files)
