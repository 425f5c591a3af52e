import numpy as np
import pytest

from torchopt import InputError
from torchopt.formats.cities import read_cities

ABC = ["A", "B", "C"]
ABCD = [*ABC, "D"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("5,1\n2,7\n4,3", None),
        ("x,y,note\n5,1,seen\n2,7,seen\n4,3,", None),
        ("# x y\n5 1\n2 7\n4 3", None),
        ("Y (m),X (m)\n1,5\n7,2\n3,4", None),
        ("east,north\n5,1\n2,7\n4,3", None),
        ("A,5,1\nB,2,7\nC,4,3", ABC),
        ("5,1,A\n2,7,B\n4,3,C", ABC),
        ("1,5,1\n2,2,7\n3,4,3", ["1", "2", "3"]),
        (",x,y\n0,5,1\n1,2,7\n2,4,3", ["0", "1", "2"]),
        (",0,1\n0,5,1\n1,2,7\n2,4,3", ["0", "1", "2"]),
        ("x,y,open from,open to\n5,1,8,9\n2,7,8,9\n4,3,8,9", None),
        ("ID,posX,posY\n70,5,1\n80,2,7\n90,4,3", ["70", "80", "90"]),
        ("stop,country,City,x,y,demand\n1,F,A,5,1,9\n2,F,B,2,7,9\n3,F,C,4,3,9", ABC),
        ("name,x,y,demand\nA,5,1,9\nB,2,7,9\nC,4,3,9", ABC),
    ],
)
def test_points_and_their_names_are_read_under_any_header(saved, text, names):
    cities = read_cities(saved(text))
    assert cities.points.tolist() == [[5, 1], [2, 7], [4, 3]]
    assert (cities.metric, cities.names, cities.distances) == ("euclidean", names, None)


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n0,1,2\n1,0,3\n2,3,0",
        "x1,x2,x3,x4\n1,0,0,0\n0,1,0,0\n0,0,1,0\n0,0,0,1",
        "5,1\n2,5",
        "0,0\n3,4",
        "0,0\n3,0",
        "0,0\n1,0\n2,0",
        "1,2\n0,0\n5,5",
        "0,1\n1,0\n5,5",
        "7,7",
    ],
)
def test_a_square_table_of_points_is_not_taken_for_distances(saved, text):
    rows = [line.split(",") for line in text.splitlines() if line[0] != "x"]
    assert read_cities(saved(text)).points.tolist() == np.array(rows, float).tolist()


def test_latitude_and_longitude_may_come_in_either_order(saved):
    cities = read_cities(saved("Lng;Ville;Latitude (°)\n2,35;Paris;48,86\n-4,49;Brest;48,39"))
    assert (cities.metric, cities.names) == ("haversine", ["Paris", "Brest"])
    assert cities.points.tolist() == [[48.86, 2.35], [48.39, -4.49]]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5,6,0", None),
        ("999,1,2,3\n1,999,4,5\n2,4,999,6\n3,5,6,999", None),
        (",1.0,2,3\n1,,4,5\n2,4,,6\n3,5,6,", None),
        ("-,1,2,3\n1,-,4,5\n2,4,-,6\n3,5,6,-", None),
        ("0\n1 0\n2 4 0\n3 5 6 0", None),
        ("A,B,C,D\n0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5,6,0", ABCD),
        (",X1,X2,X3,X4\n1,0,1,2,3\n2,1,0,4,5\n3,2,4,0,6\n4,3,5,6,0", ["X1", "X2", "X3", "X4"]),
        ("Da Lat,B,C,D\n0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5,6,0", ["Da Lat", *"BCD"]),
        ("A,0,1,2,3\nB,1,0,4,5\nC,2,4,0,6\nD,3,5,6,0", ABCD),
        ("km,A,B,C,D\nA,x,1,2,3\nB,,x,4,5\nC,,,x,6\nD,,,,x", ABCD),
        (",A,B,C,D\nA\nB,1\nC,2,4\nD,3,5,6", ABCD),
        (",W,X,Y,Z\nW,0,1,2,3\nX,1,0,4,5\nY,2,4,0,6\nZ,3,5,6,0", list("WXYZ")),
        (",1,2,3,4\n1,0,1,2,3\n2,1,0,4,5\n3,2,4,0,6\n4,3,5,6,0", list("1234")),
        ("0,1,2,3\n0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5,6,0", list("0123")),
    ],
)
def test_a_matrix_of_distances_is_read_with_its_names(saved, text, names):
    cities = read_cities(saved(text))
    assert cities.distances.tolist() == [[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]]
    assert (cities.distances.dtype, cities.names, cities.points) == (np.int64, names, None)


@pytest.mark.parametrize(
    ("header", "columns", "metric", "used"),
    [
        ("", [4, "3"], "euclidean", ["column 4", "column 3"]),
        ("id,town,a,b,x\n", "b, A", "euclidean", ["b", "a"]),
        ("id,town,end lon,end lat,lat\n", [3, 4], "haversine", ["end lat", "end lon"]),
    ],
)
def test_chosen_columns_give_the_coordinates_and_the_metric(saved, header, columns, metric, used):
    cities = read_cities(saved(header + "1,A,1,5,90\n2,B,7,2,10\n4,C,3,4,40"), columns)
    assert cities.points.tolist() == [[5, 1], [2, 7], [4, 3]]
    assert (cities.metric, cities.columns, cities.names) == (metric, used, ABC)


def test_one_way_and_missing_roads_are_kept(saved):
    distances = read_cities(saved("0,1.5,inf\n9,0,1\n1,∞,0")).distances
    assert distances.tolist() == [[0, 1.5, np.inf], [9, 0, 1], [1, np.inf, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n", "no cities"),
        ("name,x\nA,1\nB,2", "found none for y"),
        ("name,lat\nA,1\nB,2", "found none for longitude"),
        ("x (m),x (ft),y\n1,2,3", "found 2 for x"),
        ("A,1\nB,2\nC,3", "two or more columns of coordinates"),
        ("a,b,weight\n1,2,3\n7,5,6", "cannot tell which of the columns 'a', 'b', 'weight' to use"),
        ("1,0,0\n2,0,1\n4,1,1\n5,1,0", "columns 1, 2, 3 to use; .*--columns"),
        ("1,Ash,5,5,90,1\n2,Elm,5,7,10,1\n3,Oak,6,7,40,1", "columns 3, 4, 5, 6 to use"),
        ("name,x,y\nDepot,ask,later,check\nA,1,2\nB,3,4", "line 2: this row has 4 cells"),
        ("Depot,tbd,tbd\nA,1,2\nB,3,4\nC,5,1", "line 1: column 2: expected a number"),
        ("Depot,1O.5,2O.5\nA,1,2\nB,3,4\nC,5,1", "mend the first row"),
        ("from,to,km\nA,B,3\nB,C,4", "this lists roads"),
        ("lat,lon\n45,7\n120,30", "line 3: column 'lat': expected a latitude from -90 to 90"),
        ("name,x,y\n,m,m\nA,1,2\nB,3,4", "line 2: column 'x': expected a number, found 'm'"),
        ("x,y\n1,2\n3,nan", "line 3: column 'y': expected a finite number, found 'nan'"),
        ("0,1\n" + "0.5,0.25\n" * 5, "line 1: this row could be a header or a city"),
        ("0,3\n4,0", "could hold points or distances"),
        ("0,0,0\n1,0,0\n0,1,0", "could hold points or distances"),
        ("0,1,2,3\n1,7,4,5\n2,4,0,6\n3,5,6,0", "could hold points or distances"),
        ("0,7,2,3,4\n7,0,4,5,4\n2,4,0,6,4\n3,5,6,0,4", "found 4 rows of 5 numbers"),
        ("0,7,2,3,4\n7,0,4,5,4\n3,5,6,0,4\n4,4,4,4,0", "found 4 rows of 5 numbers"),
        (",A,B,C\nA,0,1,2\nB,1,0,\nC,2,3,0", "line 3: column 'C': expected a distance, or inf"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_cities(saved(text))


def test_too_many_cities_are_refused_before_the_table_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr("torchopt.formats.cities.MOST_CITIES", 10)
    monkeypatch.delattr("torchopt.formats.cities.parse_table")
    (tmp_path / "many.csv").write_text("1,2\n" * 2000)
    with pytest.raises(InputError, match="more than the limit of 10 cities"):
        read_cities(tmp_path / "many.csv")
