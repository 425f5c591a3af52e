import csv

import pytest

from torchopt import InputError
from torchopt.formats.graphs import read_biqmac, read_gset


def triples(entries):
    return sorted(zip(entries.rows, entries.columns, entries.weights, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "4 2\n1 2 1.5\n3 1 -2\n",
        "# a graph\n% of four\n\n 4 2 \r\n1\t2\t1.5\r\n\r\n3 1 -2",
        "4,2,\n1,2,1.5\n3,1,-2\n",
        "4;2\n1;2;1,5\n3;1;-2\n",
        "4 2\n1 2 1,5\n3 1 -2\n",
        "4 4\n1 2 1.5\n3 1 -2\n2 1 1.5\n1 3 -2\n",
    ],
)
def test_one_graph_however_it_is_typed(saved, text):
    graph = read_gset(saved(text, "G0.txt"))
    assert (graph.name, graph.size, triples(graph)) == ("G0", 4, [(0, 1, 1.5), (0, 2, -2)])


def test_no_weights_and_no_edges(saved):
    assert triples(read_gset(saved("3 2\n1 2\n2 3"))) == [(0, 1, 1), (1, 2, 1)]
    assert triples(read_gset(saved("3 0\n"))) == []


def test_biqmac_counts_off_diagonal_entries_twice(saved):
    assert triples(read_biqmac(saved("2 2\n1 1 5\n1 2 -3"))) == [(0, 0, 5), (0, 1, -6)]
    assert triples(read_biqmac(saved(f"2 1\n1 2 {2**62}"))) == [(0, 1, 2.0**63)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1000000000000 1\n1 2 1", "line 1: the size must be a whole number from 1 to 10,000,000"),
        ("3 1000000000000\n1 2 1", "promises 1,000,000,000,000 entries, but 1 follow"),
        ("1 2 1\n2 3 1", "line 1: expected two counts"),
        ("3 2\n1 2 1\n\n0 1 1", "line 4: expected a number from 1 to 3, found 0"),
        ("3 2\n1 2 1\n2 3", "line 3: expected 'i j weight', found '2 3'"),
        ("3 2\n1 2 1\n2 3 nan", "line 3: column 3: expected a finite number"),
        ("3 3\n1 2 1\n2 3 1\n2 1 1", "line 4: the pair 2 1 is already on line 2"),
    ],
)
def test_refusals(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_gset(saved(text))


def test_a_slip_deep_in_a_large_file_gets_its_line(saved):
    lines = [f"{i} {i + 1} 1" for i in range(1, 50_000)]
    lines[44_000] = "7 8 l"
    with pytest.raises(InputError, match="line 44002: column 3: expected a number, found 'l'"):
        read_gset(saved("50000 49999\n" + "\n".join(lines)))


@pytest.mark.parametrize(("folder", "suffix"), [("gset", "txt"), ("qubo", "sparse")])
def test_shared_instances(data, folder, suffix):
    for known in csv.DictReader((data / folder / "best_known.csv").read_text().splitlines()):
        entries = read_biqmac(data / folder / f"{known['name']}.{suffix}")
        assert (entries.size, entries.weights.dtype.kind) == (int(known["n"]), "i")
