from datetime import datetime

import pytest

from torchopt import BayesOptimizer, InputError
from torchopt.formats.tables import read_table

openpyxl = pytest.importorskip("openpyxl")

RUNS = [["day", "dose", "time", "yield"], [datetime(2026, 3, 2), 1.054, 2, 0.785], [None, 680, 3]]


@pytest.fixture
def workbook(tmp_path):
    def save(styles=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        for cell, style in styles:
            sheet[cell].number_format = style
        book.save(tmp_path / "runs.xlsx")
        return tmp_path / "runs.xlsx"

    return save


def test_cells_are_what_a_csv_would_hold(workbook):
    styles = [("B4", "0.0"), ("C4", "0.00"), ("D4", "0%"), ("C5", '0"%"')]
    table = read_table(workbook(styles, runs=[["My runs"], [], *RUNS]), header=True)
    assert table.cells == [["2026-03-02", "1.054", "2.0", "78.5%"], ["", "680", "3", ""]]
    assert (table.lines, table.numbers([1]).tolist()) == ([4, 5], [[1.054], [680]])


def test_the_sheet_is_the_only_one_that_fits_or_is_named(workbook):
    path = workbook(about=[["Read me"]], first=RUNS, second=[["dose", "cost"], [1, 2]])
    assert len(read_table(path, "yield")) == 2
    assert len(read_table(path, "dose", sheet="second")) == 1
    with pytest.raises(InputError, match=r"'first' or 'second'.*--sheet"):
        read_table(path, "dose")
    with pytest.raises(InputError, match="did you mean 'second'"):
        read_table(path, sheet="secnd")


def test_a_formula_with_no_value_is_not_an_empty_cell(workbook):
    with pytest.raises(InputError, match="formula in D4 has not been calculated"):
        read_table(workbook(runs=[*RUNS, [None, 1, 2, "=B4*C4"]]))


@pytest.mark.parametrize("cell", ["D1", "C3", "F2", "D9"])
@pytest.mark.parametrize("remark", ["pump stalled", "Average", "=AVERAGE(B2:B4)", 7])
def test_a_cell_beside_the_table_is_left_out(workbook, cell, remark):
    path = workbook(runs=[["dose", "yield"], [1, 30], [2, 45], [3, 40]])
    book = openpyxl.load_workbook(path)
    book["runs"][cell] = remark
    book.save(path)
    optimizer = BayesOptimizer({"dose": (0, 5)})
    optimizer.tell_table(path, "yield")
    assert optimizer.history["value"].tolist() == [30, 45, 40]


def test_a_file_that_is_no_workbook_is_refused(saved):
    with pytest.raises(InputError, match=r"not a readable \.xlsx"):
        read_table(saved("a,b\n1,2", "old.xls"))
