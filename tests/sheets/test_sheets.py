"""How a sheet's columns and rows are read. No model is fitted here."""

import numpy as np
import pandas as pd
import pytest

from torchopt import InputError
from torchopt.bayes import Categorical, Integer
from torchopt.bayes.space.goal import Goal
from torchopt.bayes.trials.outliers import find_outliers
from torchopt.bayes.trials.tables import TrialReader
from torchopt.sheets.aims import Aims
from torchopt.sheets.reading import Roles, read_sheet
from torchopt.sheets.space_file import read_space, write_space
from torchopt.sheets.tables import Tables

SMALL = "Run,T,time,solvent,yield,Notes\n1,20,0.5,water,31,\n2,80,2,THF,48,wet\n3,50,1,Water,62,\n"


@pytest.fixture
def read(tmp_path):
    def read(runs, *parameters, candidates=None, **roles):
        text = runs if isinstance(runs, str) else runs.to_csv(index=False)
        for name, content in ("runs", text), ("pool", candidates), ("space", roles.get("space")):
            (tmp_path / name).write_text(content or "", "utf-8")
        if "space" in roles:
            roles["space"] = tmp_path / "space"
        tables = Tables.read(tmp_path / "runs", "yield", candidates and tmp_path / "pool")
        aims = Aims.parse(["yield"], [], [], [], [])
        return read_sheet(tables, aims, Roles(parameters or ["T,time,solvent"], **roles))

    return read


def trials(sheet):
    reader = TrialReader(sheet.space, Goal("maximize"), {"value": "yield"}, {})
    return reader.read_file(sheet.tables.runs).trials


@pytest.mark.parametrize("name", ["Top note", "Date paste", "Run", "Conversion (%)", "Ligand ID"])
def test_a_columns_name_has_no_bearing_on_its_role(read, name):
    table = pd.DataFrame({"x": [1, 2, 4], name: [3, 7, 12], "yield": [5, 9, 6]})
    assert read(table, "x", name).space.parameters == {"x": Integer(1, 4), name: Integer(3, 12)}
    assert list(read(table, "x").space.parameters) == ["x"]
    assert read(table, "x", choices=[name]).space.parameters[name] == Categorical(["3", "7", "12"])


@pytest.mark.parametrize("signs", [False, True])
def test_percentages_whose_balance_is_not_listed_stay_within_100(read, tmp_path, signs):
    parts = pd.DataFrame([[70, 5, 10], [10, 68, 5], [5, 20, 60], [30, 30, 31]], columns=[*"abc"])
    table = parts.astype(str) + "%" if signs else parts.add_suffix(" (%)")
    table["humidity (%)"], table["yield"] = [90, 60, 80, 95], [1, 2, 3, 4]
    sheet = read(table, *table.columns[:4])
    (limit,) = sheet.space.constraints
    assert (limit.coefficients, limit.high) == (
        dict.fromkeys(table.columns[:3], 100 if signs else 1),
        100,
    )
    assert "at most 91% in the runs (line 5)" in sheet.remarks[-1]
    write_space(tmp_path / "space.toml", sheet.space)
    assert read_space(tmp_path / "space.toml").space.constraints == [limit]


def test_the_odd_run_whose_percentages_pass_100_is_named(read):
    text = "a %,b %,yield\n70,5,1\n10,68,2\n30,30,3\n65,60,4\n20,20,5\n"
    assert "line 5: a % + b % is 125% here" in read(text, "a %,b %").remarks[-1]


def test_percentages_that_the_runs_take_past_100_are_left_free(read):
    sheet = read("fan %,infill %,yield\n70,50,1\n100,20,2\n30,30,3\n", "fan %,infill %")
    assert not sheet.space.constraints
    assert not any(remark.startswith("warning") for remark in sheet.remarks)


def test_slipped_decimal_points_stand_out_and_ordinary_results_do_not():
    rng = np.random.default_rng(0)
    for count in rng.integers(8, 60, 100):
        yields = rng.uniform(20, 95, count)
        assert not find_outliers(yields, ceiling=100)
        yields[row := rng.integers(count)] *= 10
        assert list(find_outliers(yields, ceiling=100)) == [row]


@pytest.mark.parametrize("total", [1, 100, 250])
def test_a_mixture_is_found_among_other_columns_and_survives_a_space_file(read, tmp_path, total):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.multinomial(50, [0.3, 0.3, 0.4], 10) * total / 50, columns=list("abc"))
    table.insert(1, 'trace "µ"', rng.uniform(0.001, 0.004, 10))
    table["yield"] = range(10)
    space = read(table, *table.columns[:4]).space
    assert [str(mixture) for mixture in space.constraints] == [f"a + b + c = {total}"]
    write_space(tmp_path / "space.toml", space)
    again = read_space(tmp_path / "space.toml").space
    assert (again.parameters, again.constraints) == (space.parameters, space.constraints)
    table.loc[3, "a"] += total / 20
    with pytest.raises(InputError, match=rf"line 5: a \+ b \+ c is {total} on most rows"):
        read(table, "a,b", "c")


@pytest.mark.parametrize(
    "more",
    [
        "4,,,,,\n5,,,,,next week\n",
        "a Isolated yields\n",
        SMALL.splitlines()[0] + ",predicted yield,predicted yield low,predicted yield high\n",
    ],
)
def test_rows_that_are_not_runs_are_skipped(read, more):
    assert trials(read(SMALL + more))[-1].value == 62


@pytest.mark.parametrize(
    ("row", "status"),
    [
        ("4,30,1,THF,PENDING,", "pending"),
        (",30,1,THF,,,54.6,35.9,73.2", "pending"),
        ("4,30,1,thf,7,,54.6,35.9,73.2", "done"),
        ("4,30,１．５,ｔｈｆ.,7,", "done"),
        ("4,30,1,THF,Failed,", "failed"),
        ("4,30,1,THF,Lost,", "lost"),
    ],
)
def test_the_outcomes_cell_gives_the_status_of_a_run(read, row, status):
    last = trials(read(SMALL + row))[-1]
    assert (last.status, last.point["solvent"]) == (status, "THF")


def test_a_choice_has_its_commonest_spelling(read):
    sheet = read(SMALL + "4,30,1,Water,7,")
    assert sheet.space.parameters["solvent"].choices == ("Water", "THF")


def test_a_status_column_overrules_a_number(read):
    text = "x,yield,Status\n1,3,ok\n5,99,Failed\n7,0,planned\n9,4,lost\n"
    assert [t.status for t in trials(read(text, "x"))] == ["done", "failed", "pending", "lost"]
    assert {t.status for t in trials(read(text, "x", ignore=["status"]))} == {"done"}
    with pytest.raises(InputError, match=r"line 2.*'repeat\?'"):
        trials(read(text.replace("ok", "repeat?"), "x"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("yield", "Yeild", "no column 'yield'"),
        ("62", "n/a", "line 4.*'failed'.*n/a"),
        ("62", "62%", "line 4.*'62%' is unlike '31' on line 2"),
        ("3,50", "3,5O", "line 4.*'T'.*5O"),
        ("3,50", "3,1e308", "line 4.*'T'.*other units"),
        ("50,1", "50,", "line 4.*'time'.*empty.*even if 0"),
        ("Water", "", "line 4.*solvent.*even if none"),
        ("water,31,\n2,80,2,THF", "Co,31,\n2,80,2,CO", "line 3.*'CO' and 'Co'"),
        ("time", "T", "2 columns"),
        ("wet", "wet,cloudy", "line 3.*7 cells"),
        ("Notes\n", "Notes\n,°C,h,,%,\n", "line 2.*units"),
        ("3,50", "Max,80", "line 4.*summary"),
    ],
)
def test_a_bad_sheet_is_refused_by_line(read, old, new, message):
    with pytest.raises(InputError, match=message):
        trials(read(SMALL.replace(old, new)))


@pytest.mark.parametrize(
    ("cells", "span", "message"),
    [(("1%", "4%"), [0, 5], "5% is 0.05"), ((20, 80), [290, 370], "same units")],
)
def test_runs_in_other_units_than_the_space_are_refused(read, cells, span, message):
    with pytest.raises(InputError, match=message):
        read("x,yield\n{},1\n{},2\n".format(*cells), space=f"[parameters]\nx = {span}")


def test_a_space_may_move_on_from_the_runs(read):
    sheet = read("x,yield\n20,1\n60,2\n", space="[parameters]\nx = [70, 100]")
    assert "from 20 to 60" in sheet.remarks[0]


def test_the_candidates_must_have_every_parameter(read):
    pool = "recipe,T,time\n" + "".join(f"R{t},{t},1\n" for t in (20, 50, 90))
    assert read(SMALL, "T,time", candidates=pool).space.parameters["T"].high == 90
    with pytest.raises(InputError, match="pool: there is no column 'solvent'"):
        read(SMALL, candidates=pool)
