import io
import re
import shlex

import pandas as pd
import pytest
from typer.testing import CliRunner

from torchopt import InputError
from torchopt.cli.main import app

RUNS = """\
Run,temperature,time,solvent,yield,Notes
1,20,0.5,water,31.0,
2,80,2.0,ethanol,48.5,cloudy
3,50,1.0,Water,62.1,
4,35,3.0,ethanol,40.2,new bottle
5,65,2.5,water,55.9,
6,72,0.8,ethanol,FAILED,spilt
7,45,1.5,water,,
"""
CHOSEN = "temperature,time,solvent"
SPACE = """\
[parameters]
temperature = { type = "integer", low = 10, high = 100, step = 5 }
time = [0.5, 4]
solvent = ["water", "ethanol", "acetone"]

[[constraints]]
coefficients = { temperature = 1, time = 20 }
high = 90
"""


@pytest.fixture
def suggest(tmp_path):
    def run(text, *options, outcome=("--maximize", "yield"), chosen=CHOSEN, **files):
        if chosen and "space" not in files and not {"--space", "--parameters"} & {*options}:
            options = (*options, "--parameters", chosen)
        path = tmp_path / "runs.csv"
        path.write_bytes(content := text if isinstance(text, bytes) else text.encode())
        for option, other in files.items():
            (tmp_path / option).write_text(other)
            options = (*options, f"--{option}", str(tmp_path / option))
        arguments = ["suggest", str(path), *outcome, *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert (result.exit_code, path.read_bytes()) == (0, content)
        return result

    return run


def rows(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_it_prints_rows_under_the_files_columns_and_says_what_it_inferred(suggest):
    result = suggest(RUNS, "-n", "3")
    table = rows(result)
    assert list(table)[:7] == [*RUNS.split()[0].split(","), "predicted yield"]
    assert len(table.drop_duplicates(["temperature", "time", "solvent"])) == 3
    assert table[["Run", "yield", "Notes"]].isna().all(axis=None)
    assert table["temperature"].between(20, 80).all()
    assert (
        table["predicted yield"]
        .between(table["predicted yield low"], table["predicted yield high"])
        .all()
    )
    for said in (
        "whole numbers from 20 to 80",
        "one of water, ethanol\n",
        "best run so far: line 4",
    ):
        assert said in result.stderr


def test_pasted_rows_are_pending(suggest):
    first, second = suggest(RUNS, "-n", "2").stdout.splitlines(keepends=True)[1:]
    assert suggest(RUNS + first).stdout.splitlines(keepends=True)[1] == second


def test_the_summary_says_how_the_rows_were_chosen(suggest):
    assert "new rows are chosen by the look-ahead\n" in suggest(RUNS, "--remaining", "9").stderr
    assert "new rows are chosen by" in (
        first := suggest(RUNS.replace("7,45,1.5,water,,", ""), "-n", "2").stderr
    )
    assert "until there are 7 runs, rows fill the space evenly" in first


def test_the_number_of_runs_left_changes_the_choice(suggest):
    text = "x,yield\n0.0,1\n1.0,6\n2.0,9\n3.0,8\n9.0,2\n"
    early, last = (suggest(text, "--remaining", count, chosen="x") for count in ("30", "1"))
    assert rows(early)["x"][0] > rows(last)["x"][0]


def test_rows_have_the_files_own_separator_and_decimal_mark(suggest):
    european = str.maketrans(",.", ";,")
    assert suggest(RUNS.translate(european)).stdout == suggest(RUNS).stdout.translate(european)


def test_a_sweep_of_one_column_is_filled_in_at_its_peak(suggest):
    sweep = "dose,yield\n" + "".join(f"{x},{-((x - 4.2) ** 2)}\n" for x in (1, 2, 3, 5, 6, 7))
    assert rows(suggest(sweep, chosen="dose"))["dose"].tolist() == [4]


def test_a_mixture_keeps_its_total(suggest):
    text = "a,b,c,yield\n50,30,20,3\n20,60,20,4\n33.3,33.3,33.3,5\n10,20,70,2\n70,10,20,3\n"
    assert rows(suggest(text, "-n", "2", chosen="a,b,c")).eval(
        "a + b + c"
    ).tolist() == pytest.approx([100] * 2)


def test_a_written_space_gives_the_same_rows_and_is_not_overwritten(suggest, tmp_path):
    path = tmp_path / "space.toml"
    first = suggest(RUNS, "--write-space", str(path))
    assert suggest(RUNS, "--space", str(path)).stdout == first.stdout
    with pytest.raises(InputError, match="holds another space"):
        suggest(RUNS, "--write-space", str(path), "--parameters", "time,solvent")


def test_noise_is_a_number_or_a_column(suggest):
    with_sd = "".join(f"{line},{9 if i else 'sd'}\n" for i, line in enumerate(RUNS.splitlines()))
    noisy = rows(suggest(RUNS, "--noise", "9"))
    assert rows(suggest(with_sd, "--noise", "sd")).drop(columns="sd").equals(noisy)
    assert not rows(suggest(RUNS, "--noise", "0")).equals(noisy)


def test_percentages_come_back_with_their_signs(suggest):
    table = rows(suggest("load,yield\n0.7%,20%\n2%,45%\n3%,61%\n4%,52%\n5%,30%\n", chosen="load"))
    load, predicted = (table[name][0].removesuffix("%") for name in ("load", "predicted yield"))
    assert 0.7 <= float(load) <= 5
    assert 20 < float(predicted) < 80


def test_rows_keep_to_a_space_files_steps_and_constraints(suggest):
    table = rows(suggest(RUNS, "-n", "3", space=SPACE))
    assert (table["temperature"] % 5 == 0).all()
    assert table.eval("temperature + 20 * time").max() <= 90 + 1e-9
    assert table["time"].round(5).equals(table["time"])


def test_a_sheet_with_no_runs_needs_a_space_file(suggest):
    empty = "temperature,time,solvent,yield\n"
    assert len(rows(suggest(empty, "-n", "6", space=SPACE)).drop_duplicates()) == 6
    with pytest.raises(InputError, match="--space"):
        suggest(empty)


def test_untried_candidates_are_printed_with_their_other_cells(suggest):
    pool = "notes,temperature,time,solvent\ntried,50,1,water\nA,55,1.25,water\nB,30,2,acetone\n"
    result = suggest(RUNS, "-n", "3", candidates=pool)
    assert sorted(rows(result)[["Notes", "time"]].values.tolist()) == [["A", 1.25], ["B", 2]]
    assert "exhausted" in result.stderr


def test_formulas_stay_text(suggest):
    text = RUNS.replace("temperature", "=T()").replace("ethanol", "@e").replace("ater", "")
    result = suggest(
        text.replace(",w,", ",+w,").replace(",W,", ",+w,"), "-n", "2", chosen="=T(),time,solvent"
    )
    assert list(rows(result))[1] == "'=T()"
    assert set(rows(result)["solvent"]) <= {"'@e", "'+w"}


def test_the_plot_shows_the_model(suggest, tmp_path):
    suggest(RUNS, "--plot", str(tmp_path / "model.svg"))
    assert "predicted yield" in (tmp_path / "model.svg").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("step", "stepp", "'temperature'.*did you mean 'step'"),
        ("low = 10, ", "", "'low' is missing"),
        ('"ethanol", ', "", "line 3.*ethanol"),
        ("[parameters]", "[parameters]\nyield = [0, 1]", "cannot be a parameter"),
        ("[0.5, 4]", "[0.5, 4", "space"),
    ],
)
def test_a_bad_space_file_is_refused_by_name(suggest, old, new, message):
    with pytest.raises(InputError, match=message):
        suggest(RUNS, space=SPACE.replace(old, new))


@pytest.mark.parametrize(
    ("name", "option", "outcome", "parameters", "quantile"),
    [
        ("AutoAM", "--maximize", "Score", 4, 0.8),
        ("Crossed barrel", "--maximize", "toughness", 4, 0.8),
        ("Perovskite", "--minimize", "Instability index", 3, 0.3),
    ],
)
def test_suggestions_for_published_experiments_are_predicted_to_be_good(
    suggest, data, name, option, outcome, parameters, quantile
):
    path = data / "experiments" / f"{name}_dataset.csv"
    chosen = ",".join(pd.read_csv(path).columns[:parameters])
    result = suggest(path.read_bytes(), outcome=(option, outcome), chosen=chosen)
    (predicted,), usual = rows(result)[f"predicted {outcome}"], pd.read_csv(path)[outcome]
    assert (predicted > usual.quantile(quantile)) == (option == "--maximize")
    assert ("mixture" in result.stderr) == (name == "Perovskite")


SEVERAL = """\
temperature,time,yield,cost,purity,viscosity
20,0.5,31,10,99%,30
80,2.0,70,40,90%,55
50,1.0,62,20,96%,41
35,3.0,40,25,97%,35
65,2.5,66,,95%,48
"""


def test_every_outcome_counts_and_the_front_is_reported(suggest, tmp_path):
    aims = ["--minimize", "cost", "--require", "purity>=95", "--target", "viscosity = 40"]
    result = suggest(
        SEVERAL,
        *aims,
        "--noise",
        "yield=2",
        "--plot",
        str(tmp_path / "front.svg"),
        chosen="temperature,time",
    )
    assert re.findall(r"Pareto front: line (\d)", result.stderr) == ["4", "2"]
    (row,) = rows(result).to_dict("records")
    assert all(row[f"predicted {name} low"] for name in ("yield", "cost", "purity", "viscosity"))
    assert "aim for 40" in (tmp_path / "front.svg").read_text()


def test_the_best_run_meets_the_limits(suggest):
    options = ["--parameters", "temperature,time", "--require", "30>=cost", "--require", "cost>15"]
    said = suggest(SEVERAL, *options, "--noise", "cost=0").stderr
    assert "best run so far: line 4, yield 62, cost 20 at temp" in said
    assert re.search(r"by the model: line \d, whose chance of meeting the limits is \d+%", said)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--minimize", "Yield"], "two different aims"),
        (["--require", "purity"], "in quotes"),
        (["--require", "purity>=0.95"], "write 0.95% or 95%"),
        (["--require", "cost<1,000"], "decimals or thousands"),
        (["--target", "viscosity"], "COLUMN=NUMBER"),
        (["--minimize", "cost", "--noise", "2"], "whose noise"),
        (["--minimize", "time"], "cannot be a parameter too"),
        (["--fix", "time"], "COLUMN=VALUE"),
        (["--fix", "time=long"], "expected a number for 'time'"),
        (["--shared", "tim"], "did you mean 'time'"),
    ],
)
def test_a_bad_option_is_refused_with_its_remedy(suggest, options, message):
    with pytest.raises(InputError, match=message):
        suggest(SEVERAL, "--parameters", "temperature,time", *options)


def test_a_limit_on_a_setting_narrows_it(suggest):
    result = suggest(RUNS, "--require", "time<=0.9", "-n", "3")
    assert rows(result)["time"].between(0.5, 0.9).all()
    assert "best run so far: line 2" in result.stderr


def test_without_parameters_it_lists_the_columns_and_prints_a_command_that_runs(suggest):
    text = RUNS.replace("time", '"time, h"').replace("Notes", "Top note")
    with pytest.raises(
        InputError, match="'Run', 'temperature', 'time, h', 'solvent', 'Top note'"
    ) as refusal:
        suggest(text, "-n", "2", "--require", "yield >= 10", chosen=None)
    command = str(refusal.value).splitlines()[-1].replace("Run,", "").replace(",Top note", "")
    table = rows(CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False))
    assert table.notna().all().tolist()[:6] == [False, True, True, True, False, False]
    assert len(table) == 2


@pytest.mark.parametrize("in_file", [False, True])
def test_settings_can_be_fixed_and_shared(suggest, in_file):
    if in_file:
        space = SPACE.replace("step = 5", "step = 5, shared = true")
        result = suggest(
            RUNS, "-n", "3", space=space.replace("[0.5, 4]", "{low = 0.5, high = 4, fixed = 3.125}")
        )
    else:
        result = suggest(RUNS, "-n", "2", "--fix", "Time = 3.125", "--shared", "temperature")
    table = rows(result)
    assert (set(table["time"]), table["temperature"].nunique()) == ({3.125}, 1)
    assert table["solvent"].is_unique


def test_a_fixed_choice_may_be_new_and_may_hold_an_equals_sign(suggest):
    assert set(rows(suggest(RUNS, "-n", "2", "--fix", "solvent=CC(C)=O"))["solvent"]) == {"CC(C)=O"}


def test_a_space_file_may_limit_the_number_of_ingredients(suggest):
    space = "[parameters]\n" + "".join(f"{name} = [0, 100]\n" for name in "abcde")
    space += '[[constraints]]\nmixture = ["a", "b", "c", "d", "e"]\ntotal = 100\nat_most = 2'
    table = rows(suggest("a,b,c,d,e,yield\n", "-n", "4", space=space))[list("abcde")]
    assert (table > 0).sum(axis=1).tolist() == [2] * 4
    assert table.sum(axis=1).tolist() == pytest.approx([100] * 4)


@pytest.mark.parametrize("runs_list_it", [False, True])
def test_a_limit_on_a_column_of_the_candidates_is_applied_as_it_stands(suggest, runs_list_it):
    prices = {x: 48 if x in (5, 6) else 10 + x for x in range(12)}
    pool = "x,price\n" + "".join(f"{x},{price}\n" for x, price in prices.items())
    text = "x,yield" + ",price" * runs_list_it + "\n"
    for x in 0, 2, 5, 9, 11:
        text += f"{x},{50 - (x - 6) ** 2}" + f",{prices[x]}" * runs_list_it + "\n"
    options = ["--require", "price<=40", "-n", "9"]
    result = suggest(text, *options, chosen="x", candidates=pool)
    table = rows(result)
    assert sorted(table["x"]) == [1, 3, 4, 7, 8, 10]
    assert table["price"].tolist() == [prices[x] for x in table["x"]]
    assert "predicted price" not in table
    assert "best run so far: line 5, yield 41, price 19" in result.stderr
    pasted = text + "".join(result.stdout.splitlines(keepends=True)[1:6])
    again = suggest(pasted, *options, chosen="x", candidates=pool)
    assert rows(again)["x"].tolist() == table["x"].tolist()[5:]


def test_a_lost_run_changes_nothing(suggest):
    pool = "x\n" + "".join(f"{x}\n" for x in range(11))
    text = "x,yield\n" + "".join(f"{x},{-((x - 5) ** 2)}\n" for x in (0, 1, 3, 7, 9, 10))
    assert rows(suggest(text + "5,lost\n", chosen="x", candidates=pool))["x"].tolist() == [5]
    assert rows(suggest(text + "5,failed\n", chosen="x", candidates=pool))["x"].tolist() != [5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("62.1", "652", "line 4: column 'yield': check 652"),
        ("6,72", "6,720", "line 7: column 'temperature': check 720"),
    ],
)
def test_a_number_that_looks_mistyped_is_pointed_out_by_line(suggest, old, new, message):
    assert message in suggest(RUNS.replace(old, new)).stderr.splitlines()[-1]


def test_a_space_file_may_have_conditional_ordered_and_retired_parameters(suggest):
    space = """[parameters]
    metal = { choices = ["Pd", "Ni", "none"], retired = ["Ni"] }
    load = { levels = [1, 2.5, 5], when = { metal = ["Pd", "Ni"] } }"""
    result = suggest("metal,load,yield\nNi,5,80\nPd,1,40\nnone,-,9\n", "-n", "3", space=space)
    assert sorted(rows(result)[["metal", "load"]].values.tolist()) == [["Pd", 2.5], ["Pd", 5]]


def test_a_workbook_gives_the_rows_of_its_csv(suggest, tmp_path):
    pytest.importorskip("openpyxl")
    pd.read_csv(io.StringIO(RUNS)).to_excel(tmp_path / "runs.xlsx", index=False)
    result = CliRunner().invoke(
        app, ["suggest", str(tmp_path / "runs.xlsx"), "--maximize", "yield", "--parameters", CHOSEN]
    )
    assert result.stdout == suggest(RUNS).stdout
