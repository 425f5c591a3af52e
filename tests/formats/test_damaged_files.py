"""Whatever a file holds, a reader either succeeds or gives one clear line that names the file."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchopt import InputError
from torchopt.formats.cities import read_cities
from torchopt.formats.graphs import read_biqmac
from torchopt.formats.qaplib import read_qaplib
from torchopt.formats.solutions import ASSIGNMENT, BITS, TOUR
from torchopt.formats.tables import read_table

SAMPLES = {
    "points.tsp": (
        read_cities,
        "NAME: a\nDIMENSION: 3\nEDGE_WEIGHT_TYPE: GEO\nNODE_COORD_SECTION\n1 0 1\n2 3 4\n3 5 6\n"
        "FIXED_EDGES_SECTION\n1 2\n-1\nEOF",
    ),
    "matrix.tsp": (
        read_cities,
        "DIMENSION: 3\nEDGE_WEIGHT_FORMAT: UPPER_ROW\nEDGE_WEIGHT_SECTION\n1 2\n3\n"
        "EDGE_DATA_FORMAT: ADJ_LIST\nEDGE_DATA_SECTION\n1 2 3 -1\n-1\n"
        "DISPLAY_DATA_SECTION\n1 0 1\n2 3 4\n3 5 6",
    ),
    "points.csv": (read_cities, "name,lat,lon\nA,1.5,2\nB,3,4\n"),
    "bare.csv": (read_cities, "0;1,5;2\n1;0;3\n2;3;0\n"),
    "distances.csv": (read_cities, ",A,B,C,D\nA,0,1,2,3\nB,,0,4,5\nC,,,0,6\nD,,,,0"),
    "spaced.csv": (read_cities, "a b\na 1/2 1/2\nb 1 0"),
    "runs.csv": (lambda path: read_table(path, header=True).numbers(), 'Runs\na,b\n1,"2,5"\n3,4'),
    "graph.txt": (read_biqmac, "3 3\n1 2 1\n2 3 -1\n3 3 2.5\n"),
    "rooms.dat": (read_qaplib, "2\n1 2\n3 4\n5 6\n7 8"),
    "best.tour": (TOUR.read, "DIMENSION: 3\nTOUR_SECTION\n1 3 2\n-1"),
    "best.csv": (TOUR.read, "position,city\n1,2\n2,1"),
    "best.json": (BITS.read, '{"solution": [1, 0]}'),
    "best.sln": (ASSIGNMENT.read, "2 10\n2 1"),
}
SCRAPS = [
    *"\n\r\t ,;|.-/%\"'#:x01\0\x01\x0c\xa0\u2028²٣İ",
    *["", "", "", "-1", "1,234", "nan", "inf", "-inf", "1e999", "1e308", "9" * 19, "9" * 5000],
    *[str(-(2**63)), "EOF", "\n\n", "Total", "TOUR_SECTION", "\nTYPE:"],
]
EDITS = st.lists(st.tuples(st.integers(0, 199), st.integers(0, 6), st.sampled_from(SCRAPS)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=100)
@given(edits=EDITS)
def test_a_damaged_file_raises_nothing_but_an_input_error(saved, name, edits):
    read, text = SAMPLES[name]
    pieces = re.split(r"\b", text)
    for position, length, scrap in edits[:4]:
        start = position % (len(pieces) + 1)
        pieces[start : start + length] = [scrap]
    path = saved("".join(pieces), name)
    try:
        read(path)
    except InputError as error:
        message = str(error)
    else:
        return
    assert message.startswith(str(path))
    assert "\n" not in message
    assert len(message) < 500
