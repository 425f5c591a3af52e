import pytest

from torchopt import InputError
from torchopt.formats.solutions import ASSIGNMENT, BITS, CUT, TOUR


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [(kind, suffix) for kind in (TOUR, ASSIGNMENT, CUT, BITS) for suffix in kind.suffixes],
)
def test_a_written_solution_is_read_back(tmp_path, kind, suffix):
    solution = [2, 0, 3, 1] if kind.is_permutation else [1, 0, 0, 1]
    path = tmp_path / f"best{suffix}"
    kind.write(
        path, {"solution": solution, "value": 1.5}, {"name": ["Total", "a,b", "=c", "Total"]}
    )
    assert kind.read(path).tolist() == solution


def test_a_tour_is_written_as_tsplib_does(tmp_path):
    TOUR.write(path := tmp_path / "a.tour", {"solution": [1, 0], "value": 8}, {})
    header = "NAME : a\nCOMMENT : Length = 8\nTYPE : TOUR\nDIMENSION : 2\n"
    assert path.read_text() == header + "TOUR_SECTION\n2\n1\n-1\nEOF\n"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("TOUR_SECTION\n3 1\n2\n-1\n-1\n", "a.tour"),
        ("type: tour\ntour_section 3 1 2 3", "a.tour"),
        ("2 0 1", "a.tour"),
        ("3,1,2", "a.txt"),
        ("[2, 0, 1]", "a.json"),
        ("City;Position\n1;2\n2;3\n3;1", "a.csv"),
    ],
)
def test_tours_written_by_other_programs_are_read(saved, text, name):
    assert TOUR.read(saved(text, name)).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("kind", "text", "name", "message"),
    [
        (TOUR, "TOUR_SECTION\n1\n2\n2\n-1", "a.tour", "line 4: city 2 comes twice"),
        (TOUR, "TOUR_SECTION\n1 2 -1\n2 1 -1", "a.tour", "line 3: a second tour"),
        (TOUR, "DIMENSION: 3\nTOUR_SECTION\n1 2", "a.tour", "DIMENSION is 3, but the tour has 2"),
        (TOUR, "position,city\n2,5\n1,1", "a.csv", "line 2: expected a city from 1 to 2, found 5"),
        (TOUR, '{"value": 3}', "a.json", '"solution" is a list'),
        (TOUR, "[1, 2", "a.json", "not JSON"),
        (TOUR, "1 2", "a.xlsx", "must end in one of .tour, .csv"),
        (BITS, "0\n-1", "a.txt", "line 2: expected a value from 0 to 1, found -1"),
        (ASSIGNMENT, "3 10\n1 2", "a.sln", "the size is 3, but 2 locations follow"),
    ],
)
def test_a_bad_solution_is_refused_with_its_cause(saved, kind, text, name, message):
    with pytest.raises(InputError, match=message):
        kind.read(saved(text, name))
