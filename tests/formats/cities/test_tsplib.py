import csv
import gzip

import numpy as np
import pytest

from torchopt import InputError
from torchopt.formats.cities import read_cities
from torchopt.formats.tours import read_tour

POINTS = """NAME: three
TYPE: TSP
DIMENSION: 3
EDGE_WEIGHT_TYPE: EUC_2D
NODE_COORD_SECTION
1 0.5 1
2 3 4.25
3 -1e2 0
EOF
"""


def explicit(size, layout, weights, more="", kind="TSP"):
    return (
        f"TYPE: {kind}\nDIMENSION: {size}\nEDGE_WEIGHT_TYPE: EXPLICIT\n"
        f"EDGE_WEIGHT_FORMAT: {layout}\nEDGE_WEIGHT_SECTION\n{weights}\n{more}"
    )


@pytest.mark.parametrize(
    "text",
    [
        POINTS,
        POINTS.lower(),
        POINTS.replace(": ", " "),
        POINTS.replace(": ", " = "),
        POINTS.replace(" ", "\t"),
        POINTS.replace(" ", "\xa0"),
        POINTS.replace("\n", " \r\n\r\n "),
        POINTS.replace(".", ","),
        POINTS.replace("EOF\n", ""),
        POINTS.replace("DIMENSION: 3\n", "COMMENT: a\nCOMMENT: b\n"),
        POINTS.replace("1 0.5 1\n2 3 4.25", "0002 3 4.25\n0001 0.5 1"),
        POINTS.replace("1 0.5 1\n2 3 4.25\n3 -1e2 0", "0,0.5,1\n1,3,4.25\n2,-100,0"),
        POINTS.replace("TSP", "TSP (M.~Hofmeister)").replace("SECTION", "SECTION :"),
        "My three cities\n\n" + POINTS,
        f"```\n{POINTS}```",
    ],
)
def test_an_instance_reads_the_same_however_it_is_typed(saved, text):
    cities = read_cities(saved(text, "a.tsp"))
    assert (cities.name, cities.metric) == ("three", "euc_2d")
    assert cities.points.tolist() == [[0.5, 1], [3, 4.25], [-100, 0]]


def test_a_file_may_be_gzipped_and_have_any_suffix(saved):
    assert len(read_cities(saved(gzip.compress(POINTS.encode()), "three.txt.gz")).points) == 3


@pytest.mark.parametrize("kind", ["EUC_3D", "MAN_3D", "MAX_3D"])
def test_points_may_have_three_coordinates(saved, kind):
    cities = read_cities(saved(f"EDGE_WEIGHT_TYPE: {kind}\nNODE_COORD_SECTION\n1 2 3 4", "a.tsp"))
    assert (cities.metric, cities.points.tolist()) == (kind.lower(), [[2, 3, 4]])


@pytest.mark.parametrize("order", ["ROW", "COL"])
@pytest.mark.parametrize("part", ["UPPER", "LOWER", "UPPER_DIAG", "LOWER_DIAG"])
def test_every_triangular_layout_gives_the_same_matrix(saved, part, order):
    upper = np.triu(np.arange(25).reshape(5, 5), 1)
    matrix = upper + upper.T
    pairs = [(a, b) if order == "ROW" else (b, a) for a in range(5) for b in range(5)]
    kept = [(i, j) for i, j in pairs if ("DIAG" in part if i == j else (i < j) == ("UPP" in part))]
    text = explicit(5, f"{part}_{order}", " ".join(str(matrix[pair]) for pair in kept))
    distances = read_cities(saved(text, "a.tsp")).distances
    assert distances.dtype == np.int64
    np.testing.assert_array_equal(distances, matrix)


def test_an_asymmetric_matrix_keeps_its_missing_road(saved):
    cities = read_cities(saved(explicit(2, "FULL_MATRIX", "9 1.5\ninf 9", kind="ATSP"), "a.atsp"))
    assert cities.distances.tolist() == [[9, 1.5], [np.inf, 9]]


def test_large_integers_stay_exact(saved):
    cities = read_cities(saved(explicit(2, "UPPER_ROW", 2**53 + 1), "a.tsp"))
    assert cities.distances[1, 0].item() == 2**53 + 1


@pytest.mark.parametrize(("form", "edges"), [("EDGE_LIST", "1 2\n3 2"), ("ADJ_LIST", "2 1 3 -1")])
def test_edges_that_a_graph_does_not_list_are_missing_roads(saved, form, edges):
    more = f"EDGE_DATA_FORMAT: {form}\nEDGE_DATA_SECTION\n{edges}\n-1\n"
    cities = read_cities(saved(explicit(3, "UPPER_ROW", "4 5 6", more), "a.tsp"))
    assert cities.distances.tolist() == [[0, 4, np.inf], [4, 0, 6], [np.inf, 6, 0]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("EUC_2D", "XRAY1", "line 4: EDGE_WEIGHT_TYPE 'XRAY1' is not supported"),
        ("EUC_2D", "SPECIAL", "'SPECIAL' is not supported"),
        ("TSP", "CVRP\nCAPACITY: 5", "line 2: TYPE 'CVRP' is not supported"),
        ("EOF", "DEMAND_SECTION\n1 1", "line 9: 'DEMAND_SECTION' is not supported"),
        ("EOF", "EDGE_DATA_SECTION\n1 2\n-1", "line 9: EDGE_DATA_SECTION needs"),
        ("EOF", "FIXED_EDGES_SECTION\n1 2\n1 4", "line 11: expected a city from 1 to 3, found 4"),
        ("EOF", "FIXED_EDGES_SECTION\n1 2 3\n-1", "expected pairs"),
        ("EOF", "EOF\nFIXED_EDGES_SECTION\n1 2", "line 9: FIXED_EDGES_SECTION comes after"),
        ("EOF", "DIMENSION: 4", "line 9: DIMENSION was already given on line 3"),
        ("N: 3", "N: 1000000000000", "line 3: DIMENSION must be a whole number from 1 to"),
        ("N: 3", "N: 4", "line 5: DIMENSION is 4, but this section lists 3 cities"),
        ("2 3 4.25", "\n1 3 4", "line 8: city 1 comes twice"),
        ("2 3 4.25", "2 3", "line 7: expected a city's number and 2 coordinates, found '2 3'"),
        ("2 3 4.25", "2 3 4 5", "line 7: expected a city's number and 2 coordinates"),
        ("4.25", "nan", "line 7: column 3: expected a finite number, found 'nan'"),
        ("4.25", "4.2.5", "line 7: column 3: expected a number, found '4.2.5'"),
        ("NODE_COORD_SECTION\n", "", "line 5: found '1 0.5 1' outside any section"),
        ("EDGE_WEIGHT_TYPE: EUC_2D\n", "", "EDGE_WEIGHT_TYPE is missing"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, old, new, message):
    with pytest.raises(InputError, match=message):
        read_cities(saved(POINTS.replace(old, new), "a.tsp"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (explicit(10**7, "FULL_MATRIX", "1 2 3"), "needs 100,000,000,000,000 numbers"),
        (explicit(3, "UPPER_ROW", "1\n2 NaN"), "line 7: expected a number, found NaN"),
        (explicit(3, "UPPER_ROW", "1\n2 x3"), "line 7: column 2: expected a number, found 'x3'"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_cities(saved(text, "a.tsp"))


def test_the_published_instances_are_read(data):
    checked = 0
    for folder, suffix in (data / "tsplib", "tsp"), (data / "atsp", "atsp"):
        for known in csv.DictReader((folder / "best_known.csv").read_text().splitlines()):
            cities = read_cities(folder / f"{known['name']}.{suffix}")
            matrix = cities.distances
            assert len(cities.points if matrix is None else matrix) == int(known["n"])
            if matrix is not None and (path := folder / f"{known['name']}.opt.tour").exists():
                tour = read_tour(path)
                assert matrix[tour, np.roll(tour, 1)].sum() == int(known["best_known"])
                checked += 1
    assert checked >= 4
    assert read_cities(data / "tsplib/linhp318.tsp").fixed_edges.tolist() == [[0, 213]]
    assert read_cities(data / "tsplib/gr120.tsp").display.shape == (120, 2)


@pytest.mark.parametrize("between_rows", [" ", "\n"])
def test_a_matrix_longer_than_one_chunk_is_read_whole(saved, between_rows):
    matrix = np.random.default_rng(0).integers(10**6, size=(400, 400))
    weights = between_rows.join(" ".join(map(str, row)) for row in matrix.tolist())
    cities = read_cities(saved(explicit(400, "FULL_MATRIX", weights), "a.atsp"))
    np.testing.assert_array_equal(cities.distances, matrix)
