import pytest

from torchopt import InputError
from torchopt.formats.tables import read_table

CLEAN = "name,x,y\nSão Paulo,1.5,-2\nLyon,3,4.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ",\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("\n", ",,\n") + ",,,,\n",
        CLEAN.replace("\n", "\n\n  \n"),
        'name  x y\n"São Paulo"  1.5\t-2\nLyon 3   4.25',
        '"name","x","y"\n"São Paulo","1,5","−2"\n"Lyon","3","4,25"\n',
        "My trip, 2024\n\n" + CLEAN,
        "My trip,,\n,,\n" + CLEAN,
        "Exported by,Ana\nRows,2\n\n" + CLEAN,
        ",Position,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "".join(f",,{line}\n" for line in CLEAN.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(saved, text):
    table = read_table(saved(text))
    assert table.header == ["name", "x", "y"]
    assert table.column(0) == ["São Paulo", "Lyon"]
    assert table.numbers([1, 2]).tolist() == [[1.5, -2], [3, 4.25]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,4.5\n",
        "1,5;2\n3;4,5\n",
        "1,5 2\n3 4,5\n",
        "1.5\t2\n3 4.5\n",
        "Two points\n1.5,2\n3,4.5\n",
        "Two points,\n,\n1.5,2\n3,4.5\n",
    ],
)
def test_a_table_of_numbers_needs_no_header(saved, text):
    table = read_table(saved(text))
    assert table.header is None
    assert table.numbers().tolist() == [[1.5, 2], [3, 4.5]]


@pytest.mark.parametrize("first", ["Paris,,", "Paris,n/a,n/a", "Paris,1,", "Paris,1,oops"])
def test_a_damaged_first_row_is_not_dropped_as_a_title(saved, first):
    table = read_table(saved(f"{first}\nLyon,3,4\nNice,5,6\n"))
    assert table.column(0) == ["Paris", "Lyon", "Nice"]


def test_rows_keep_their_lines_and_short_ones_are_padded(saved):
    table = read_table(saved('Runs\n\nt,note,yield\n1,"two\nlines",5\n\n2,ok\n'), header=True)
    assert table.cells == [["1", "two\nlines", "5"], ["2", "ok", ""]]
    assert table.lines == [4, 7]


def test_a_note_of_several_lines_may_hold_commas(saved):
    table = read_table(saved('note,t,yield\n"cloudy\nthen warm, dry",1,5\nok,2,6\n'))
    assert table.column(2) == ["5", "6"]


@pytest.mark.parametrize("title", ["", "Harvest\n", "Harvest,,\n"])
def test_a_required_header_may_hold_numbers(saved, title):
    table = read_table(saved(f"{title}field,2020,2021\nnorth,1,2\nsouth,3,4\n"), header=True)
    assert table.header == ["field", "2020", "2021"]


def test_a_table_of_text_starts_at_its_first_row(saved):
    text = "metal,solvent,yield\n\nPt,water,failed\nPd,water,3\nNi,oil,\n"
    assert read_table(saved(text), header=True).column(0) == ["Pt", "Pd", "Ni"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,5,2,5\n", "line 2: this row has 4 cells, but the header on line 1 has 2"),
        ("a,x\np,1\nq,2\nTotal,3\n", "line 4: the row 'Total' looks like a summary"),
        ('a,x\n"p,1\nq,2\nr,3\n', 'line 2: a cell does not end; is a closing " missing'),
        ("run,a,x\n1,p,1\n2,q,3\n,Average,2\n,SD,1\n", "line 4: the row 'Average'"),
        ("1,2\n3,4\n", "line 1: expected a header"),
        (",,\n,,\n", "every cell is empty"),
    ],
)
def test_a_bad_table_is_refused_by_line(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text), header=True)


@pytest.mark.parametrize("header", [True, "yield"])
def test_a_second_row_of_text_does_not_make_the_header_a_title(saved, header):
    text = ",base,time,yield\nunits,name,h,percent\n0,amine,3,4.2\n1,amide,1,9.5\n"
    assert read_table(saved(text), header).header == ["", "base", "time", "yield"]


def test_a_known_column_finds_the_header_below_any_title(saved):
    text = "Goal,yield\nby,Ana,in,lab,B\n3,4,5\nt,c,yield\n1,2,3\n"
    assert read_table(saved(text), "Yield").cells == [["1", "2", "3"]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_text_is_read_in_the_encoding_that_is_named(saved, encoding):
    assert read_table(saved(CLEAN.encode(encoding)), encoding=encoding).cell(0, 0) == "São Paulo"


@pytest.mark.parametrize(("encoding", "message"), [(None, "--encoding"), ("ansy", "'ansy'")])
def test_a_wrong_encoding_is_refused_with_its_remedy(saved, encoding, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(CLEAN.encode("cp1252")), encoding=encoding)


def test_published_experiments_are_read_whole(data):
    for path in (data / "experiments").glob("*.csv"):
        table = read_table(path, header=True)
        assert table.header[0][0].isalpha()
        assert len(table.numbers()) == len(path.read_bytes().splitlines()) - 1
