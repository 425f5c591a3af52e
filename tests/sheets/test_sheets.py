"""What a sheet's columns and rows are taken for. No model is fitted here."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from torchopt import BayesOptimizer, InputError
from torchopt.sheets.reading import Sheet
from torchopt.sheets.space_file import read_space, write_space

RUNS = pd.DataFrame(
    {
        "Temp (°C)": [60, 40, 100, 40, 100, 100, 120, 40, 120, 60, 120, 80],
        "hours": [1, 6, 6, 6, 6, 4, 1, 1, 1, 6, 2, 2],
        "Solvent": ["MeOH", "THF", "DMF"] * 4,
        "amount": [2.5, 5, 1, 0.5, 0.5, 1, 2.5, 0.5, 5, 5, 5, 2.5],
        "Yield (%)": [18.9, 25.4, 47.2, 9.3, 42.7, 40.2, 10.2, 1.8, 26.4, 27, 36.9, 44],
    }
)
SETTINGS, YIELD = list(RUNS)[:4], RUNS["Yield (%)"]
SMALL = "Run,T,time,solvent,yield,Notes\n1,20,0.5,water,31,\n2,80,2,THF,48,wet\n3,50,1,Water,62,\n"


@pytest.fixture
def read(tmp_path):
    def read(runs, outcome=None, **options):
        text = runs if isinstance(runs, str) else runs.to_csv(index=False)
        (tmp_path / "runs.csv").write_text(text, "utf-8")
        for option in {"space", "candidates"} & set(options):
            (tmp_path / option).write_text(options[option], "utf-8")
            options[option] = tmp_path / option
        outcome = outcome or ("yield" if isinstance(runs, str) else "Yield (%)")
        return Sheet.read(tmp_path / "runs.csv", [outcome], **options)

    return read


def plus(name, position, cells):
    table = RUNS.copy()
    table.insert(position, name, list(cells))
    return table


def trials(sheet):
    optimizer = BayesOptimizer(sheet.space.parameters)
    optimizer.tell_table(sheet.data, sheet.runs.name(sheet.outcomes[0]))
    return optimizer.trials


@pytest.mark.parametrize(
    ("name", "position", "cells"),
    [
        ("Entry", 0, [1, 2, 3, 5, 6, 7, 9, 10, 12, 13, 14, 17]),
        ("Exp. No.", 0, [f"JS-4-{n}" for n in range(12)]),
        ("Run", 0, sorted([*range(1, 7)] * 2)),
        ("sample_id", 2, range(10, 130, 10)),
        ("", 0, range(12)),
        ("Replicate", 4, [1, 2] * 6),
        ("Started", 0, [20260302] * 6 + [20260311] * 6),
        ("Date run", 0, [46083] * 6 + [46092] * 6),
        ("when", 5, ["2.3.2026 09:30", "11 March 2026"] * 6),
        ("Operator", 1, ["AB", "CD"] * 6),
        ("Workup notes", 5, ["cloudy", ""] * 6),
        ("spare", 3, [""] * 12),
    ],
)
def test_bookkeeping_is_left_out(read, name, position, cells):
    sheet = read(plus(name, position, cells))
    assert list(sheet.space.parameters) == SETTINGS
    assert f"left out the column {name or 1!r}" in sheet.remarks[0]


@pytest.mark.parametrize(
    ("name", "position", "cells"),
    [
        ("Ligand", 1, ["PPh3", "dppf", "XPhos", "SPhos", "BINAP", "dppe", *"ABCDEF"]),
        ("reagent", 0, ["CCO"] * 3 + ["CCN", *"CNOFPSIB"]),
        ("Catalyst ID", 2, [3, 7, 7, 12] * 3),
        ("pH", 0, range(2, 14)),
        ("ID (mm)", 0, [1, 2, 4, 4] * 3),
        ("Batch size", 1, [16, 32, 64, 64] * 3),
        ("MeCN:H2O", 1, ["1:1", "2:1", "9:1", "1:1"] * 3),
        ("Additive", 5, ["none", "LiCl"] * 6),
        ("Scale", 5, [0.2] * 12),
    ],
)
def test_settings_are_kept(read, name, position, cells):
    assert set(read(plus(name, position, cells)).space.parameters) == {*SETTINGS, name}


@pytest.mark.parametrize(
    ("name", "position", "cells", "reason"),
    [
        ("Conversion (%)", 4, YIELD + 5, "like a result"),
        ("Yield 2", 4, YIELD[::-1], "like a result"),
        ("ee", 0, [90, 95, 99, 99] * 3, "like a result"),
        ("Farbe", 5, ["gelb", "rot"] * 6, "after the outcome"),
        ("Tg", 4, np.random.default_rng(0).normal(80, 5, 12).round(1), "never repeats"),
        ("Batch", 0, sorted([1, 2, 3] * 4), "bookkeeping"),
        ("Well", 0, [f"A{n}" for n in range(12)], "bookkeeping"),
        ("Index", 1, [90, 100, 110, 110] * 3, "bookkeeping"),
        ("Proef", 0, [1, 2, 3, 5, 6, 7, 9, 10, 12, 13, 14, 17], "run number"),
        ("Proef", 2, [3, 1, 2, 7, 5, 6, 8, 4, 12, 9, 11, 10], "run number"),
        ("Started", 0, [46083] * 6 + [46092] * 6, "date"),
        ("blend", 1, ["70/20/10", "50/25/25"] * 6, "date"),
        ("Kennung", 0, [f"JS{n}" for n in range(12)], "label"),
        ("what", 1, ["ok", "the flask was left open overnight"] * 6, "free text"),
        ("Pressure", 1, ["1 bar", "5 bar"] * 6, "units"),
        ("T (K)", 1, RUNS["Temp (°C)"] + 273.15, "worked out|follows"),
        ("dosing", 4, (RUNS["amount"] / RUNS["hours"]).round(4), "worked out"),
        ("polarity", 3, [5.1, 4.0, 6.4] * 4, "follows from"),
    ],
)
def test_a_doubtful_column_is_named_with_both_options(read, name, position, cells, reason):
    table = plus(name, position, cells)
    with pytest.raises(InputError, match=rf"{re.escape(repr(name))} \([^)]*({reason})") as refusal:
        read(table)
    ignore, listed = re.search("--ignore (.*); .*--parameters (.*)", str(refusal.value)).groups()
    assert list(read(table, ignore=shlex.split(ignore)).space.parameters) == SETTINGS
    assert list(read(table, parameters=shlex.split(listed)).space.parameters) == [
        column for column in table if column != "Yield (%)"
    ]


def test_a_result_is_known_by_moving_with_the_outcome_or_waiting_for_it(read):
    table = pd.DataFrame(np.random.default_rng(0).random((12, 5)), columns=[*"abcd", "Yield (%)"])
    assert list(read(table).space.parameters) == [*"abcd"]
    table["d"] = table["Yield (%)"] + table["d"] / 10
    with pytest.raises(InputError, match=r"'d' \(it moves with the outcome"):
        read(table)
    table.iloc[-2:, -2:] = np.nan
    assert list(read(table).space.parameters) == [*"abc"]


def test_the_outcome_may_come_first(read):
    assert set(read(RUNS.iloc[:, ::-1]).space.parameters) == set(SETTINGS)


def test_numbers_that_stand_for_things_are_choices(read):
    space = read(plus("Ligand", 1, [3, 7, 7, 12] * 3)).space
    assert space.parameters["Ligand"].choices == ("3", "7", "12")


@pytest.mark.parametrize("total", [1, 100, 250])
def test_a_mixture_is_found_among_other_columns_and_survives_a_space_file(read, tmp_path, total):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.multinomial(50, [0.3, 0.3, 0.4], 10) * total / 50, columns=list("abc"))
    table.insert(1, 'trace "µ"', rng.uniform(0.001, 0.004, 10))
    table["Yield (%)"] = YIELD
    space = read(table).space
    assert [str(mixture) for mixture in space.constraints] == [f"a + b + c = {total}"]
    write_space(tmp_path / "space.toml", space)
    again = read_space(tmp_path / "space.toml")
    assert (again.parameters, again.constraints) == (space.parameters, space.constraints)
    table.loc[3, "a"] += total / 20
    with pytest.raises(InputError, match=rf"line 5: a \+ b \+ c is {total} on most rows"):
        read(table, parameters=["a,b", "c"])


@pytest.mark.parametrize(
    "more",
    [
        "4,,,,,\n5,,,,,next week\n",
        "a Isolated yields\n",
        SMALL.splitlines()[0] + ",predicted yield,predicted yield low,predicted yield high\n",
    ],
)
def test_rows_that_are_not_runs(read, more):
    assert trials(read(SMALL + more))[-1].value == 62


@pytest.mark.parametrize(
    ("row", "status"),
    [
        ("4,30,1,THF,PENDING,", "pending"),
        (",30,1,THF,,,54.6,35.9,73.2", "pending"),
        ("4,30,1,thf,7,,54.6,35.9,73.2", "done"),
        ("4,30,１．５,ｔｈｆ.,7,", "done"),
        ("4,30,1,THF,Failed,", "failed"),
    ],
)
def test_the_state_of_a_run(read, row, status):
    last = trials(read(SMALL + row))[-1]
    assert (last.status, last.point["solvent"]) == (status, "THF")


def test_a_status_column_overrules_a_number(read):
    text = "x,yield,Status\n1,3,ok\n5,99,Failed\n7,0,planned\n9,4,\n"
    assert [trial.status for trial in trials(read(text))] == ["done", "failed", "done", "pending"]
    assert {trial.status for trial in trials(read(text, ignore=["status"]))} == {"done"}
    with pytest.raises(InputError, match=r"line 2.*'repeat\?'"):
        trials(read(text.replace("ok", "repeat?")))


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
        ("time", "", "column 3.*no name"),
        ("wet", "failed: leak", "line 3.*marked 'failed: leak'"),
        ("wet", "wet,cloudy", "line 3.*7 cells"),
        ("Notes\n", "Notes\n,°C,h,,%,\n", "line 2.*units"),
        ("3,50", "Max,80", "line 4.*summary"),
    ],
)
def test_bad_sheets(read, old, new, message):
    with pytest.raises(InputError, match=message):
        trials(read(SMALL.replace(old, new)))


@pytest.mark.parametrize(
    ("cells", "span", "message"),
    [(("1%", "4%"), [0, 5], "5% is 0.05"), ((20, 80), [290, 370], "same units")],
)
def test_runs_in_other_units_than_the_space(read, cells, span, message):
    with pytest.raises(InputError, match=message):
        read("x,yield\n{},1\n{},2\n".format(*cells), space=f"[parameters]\nx = {span}")


def test_a_space_may_move_on_from_the_runs(read):
    sheet = read("x,yield\n20,1\n60,2\n", space="[parameters]\nx = [70, 100]")
    assert "from 20 to 60" in sheet.remarks[0]


def test_a_pool_has_labels_and_must_have_every_setting(read):
    pool = "recipe,T,time,solvent\n" + "".join(f"R{t},{t},1,THF\n" for t in (20, 50, 90))
    sheet = read(SMALL, candidates=pool)
    assert (list(sheet.space.parameters), sheet.labels) == (["T", "time", "solvent"], [0])
    with pytest.raises(InputError, match="'solvent': the candidates have no such column"):
        read(SMALL, candidates=pool.replace(",solvent", "").replace(",THF", ""))
