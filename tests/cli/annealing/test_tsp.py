import csv

import pytest

import torchopt as to


def test_the_json_holds_the_tour_its_names_and_how_the_run_went(solve):
    found = solve("tsp ring.csv")
    assert found["value"] == 6
    assert to.TSP.read("ring.csv").evaluate(found["solution"]) == 6
    assert found["names"][found["solution"].index(2)] == "Cé"
    assert (found["seed"], found["stop_reason"], found["steps"]) == (0, "steps", 2000)
    assert {"seconds", "device"} <= set(found)


def test_the_summary_names_the_cities(command):
    text = command("tsp ring.csv --start aa --end Dd --steps 2000 --strategy independent").stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert {"path length 5", "solution Aa > Cé > Ee > =Bb > Ff > Dd"} <= set(lines)


@pytest.mark.parametrize(
    ("options", "value", "first"),
    [
        ("--start 3", 6, 2),
        ("--start Ee --end Ee", 6, 4),
        ("--start Ee --open", 5, 4),
        ("--start 1 --end Ff --metric manhattan", 6, 0),
    ],
)
def test_a_start_and_an_end_are_kept(solve, options, value, first):
    found = solve(f"tsp ring.csv {options}")
    assert (found["value"], found["solution"][0]) == (value, first)


def test_a_number_is_a_name_where_names_are_numbers_and_a_name_must_be_unique(solve, folder):
    (folder / "towns.csv").write_text("Paris,0,1\nLyon,2,3\nLyon,4,9\n1,6,7")
    assert solve("tsp towns.csv --start 1")["solution"][0] == 3
    with pytest.raises(to.InputError, match="2 cities called 'Lyon'"):
        solve("tsp towns.csv --start Lyon")
    with pytest.raises(to.InputError, match="no city '2'"):
        solve("tsp towns.csv --start 2")


def test_the_summary_says_which_columns_and_metric_were_used(command, folder):
    (folder / "orte.csv").write_text("Breite,Länge,Höhe\n48,11,520\n52,13,34\n53,10,6", "cp1252")
    text = command("tsp orte.csv --encoding cp1252 --columns 1,2").stdout
    assert "euclidean, from the columns Breite, Länge" in text


def test_random_cities_are_the_same_each_time(solve):
    found = solve("tsp --random 20")
    assert to.TSP.random(20, seed=0).evaluate(found["solution"]) == found["value"]
    assert solve("tsp --random 20 --random-seed 1")["value"] != found["value"]


def test_the_csv_of_a_tour_is_safe_and_lists_the_cities_in_order(solve, folder):
    found = solve("tsp ring.csv --out tour.csv")
    rows = list(csv.DictReader((folder / "tour.csv").read_text("utf-8-sig").splitlines()))
    assert [int(row["city"]) - 1 for row in rows] == found["solution"]
    assert "'=Bb" in [row["name"] for row in rows]
    again = to.TSP.read("tour.csv")
    assert (again.names, again.evaluate(list(range(6)))) == (found["names"], 6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tsp", "either a FILE"),
        ("tsp ring.csv --random 5", "either a FILE"),
        ("tsp ring.csv --start Ddd", r"no city 'Ddd' \(did you mean 'Dd'"),
        ("tsp ring.csv --end 0", "a number from 1 to 6"),
        ("tsp ring.csv --schedule geometic", "did you mean 'geometric'"),
    ],
)
def test_bad_options_are_refused_with_their_cause(command, line, message):
    with pytest.raises(to.InputError, match=message):
        command(line)
