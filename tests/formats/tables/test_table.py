import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchopt import InputError
from torchopt.formats.tables import format_csv, parse_table, read_table, write_csv


def table(text):
    return parse_table(text, "t.csv")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1/4;25%;1e-3;+.5", [0.25, 0.25, 0.001, 0.5]),
        ("1,234;2;3;4", [1.234, 2, 3, 4]),
        ("1.234;2;3;4", [1.234, 2, 3, 4]),
        ("1.234,5;2.500;1,250;4", [1234.5, 2500, 1.25, 4]),
        ("1,234.5;2,500;1.250;4", [1234.5, 2500, 1.25, 4]),
        ('"1,234",0.5,3,4', [1234, 0.5, 3, 4]),
        ("1\xa0234,5;1'000;１２;1,5E2", [1234.5, 1000, 12, 150]),
        ("1,5;2.5;3;4", [1.5, 2.5, 3, 4]),
    ],
)
def test_numbers_are_read_as_people_write_them(row, expected):
    found = table("a;b;c;d\n".replace(";", ";" if ";" in row else ",") + row)
    assert found.numbers().tolist() == [expected]
    assert [found.number(0, column) for column in range(4)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"1,234",2', "line 2: column 'a': .* write 1,2340 or 1234"),
        ("a;b\n1,5;1.234", "column 'b': .* write 1.2340 or 1234"),
        ("a;b\n1;680\n2;1.054", "line 3: column 'b': .* write 1.0540 or 1054"),
        ("a\tb\n1\t0\n2\t1.500", "write 1.5000 or 1500"),
        ("a;b\n1;850\n2;1,500", "write 1,5000 or 1500"),
        ("a,b\n1,2\n\n3,four", "t.csv, line 4: column 'b': expected a number, found 'four'"),
        ("1,2\n3,", "line 2: column 2: expected a finite number, found an empty cell"),
        ("a,b\n1,NaN", "found 'NaN'"),
        ("a,b\n1,1e999", "found '1e999'"),
        ("a,b\n1,1_0", "found '1_0'"),
        ("a,b\n1,1/0", "found '1/0'"),
    ],
)
def test_bad_numbers_are_named(text, message):
    with pytest.raises(InputError, match=message):
        table(text).numbers()


def test_empty_cells_and_infinity_are_accepted_on_request():
    values = table("a,b,c\n1,,inf\n,∞,\n2").numbers(finite=False)
    nan, inf = math.nan, math.inf
    np.testing.assert_array_equal(values, [[1, nan, inf], [nan, inf, nan], [2, nan, nan]])


def test_columns_are_found_by_name_and_known_to_be_numeric():
    runs = table("Flow  Rate,t,T,metal\n1,2,3,Pt\n4,oops,6,Pd\n")
    assert [runs.find(name) for name in ("flow rate", "t", "T")] == [0, 1, 2]
    assert [runs.is_numeric(column) for column in range(4)] == [True, True, True, False]
    assert runs.number(1, 1) is None
    with pytest.raises(
        InputError, match=r"t.csv: there is no column 'metl' \(did you mean 'metal'"
    ):
        runs.find("metl")


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "+A", "-B", "@C", "'=D", "'t Zand", "é"]
    write_csv(path := tmp_path / "t.csv", ["=name", "n"], [[name, -1.5] for name in names])
    lines = path.read_text("utf-8").removeprefix("\ufeff").splitlines()
    assert lines[:2] == ["'=name,n", "'=1+1,-1.5"]
    assert not any(line[0] in "=+-@" for line in lines)
    assert read_table(path).column(0) == names


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from([",.", ";.", ";,"]),
)
def test_written_numbers_come_back_exactly(rows, marks):
    assert table(format_csv(["a", "b"], rows, *marks)).numbers().tolist() == list(map(list, rows))
