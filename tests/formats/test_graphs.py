import csv

import numpy as np
import pytest
from scipy import io, sparse

import torchopt as to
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
        "# sizes\n4 2\n# 2 edges follow\n1 2 1.5 # heavy\n3 1 -2\n",
        "c 4 vertices\n\np edge 4 2\nn 1 7\ne 1 2 1.5\nc and\ne\t3 1 -2\n",
        "p col 4 4\ne 1 2 1.5\ne 3 1 -2\n",
        "%%MatrixMarket matrix coordinate real symmetric\n% 1 note\n4 4 2\n2 1 1.5\n3 1 -2\n",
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
    "text",
    [
        "c two bits\np qubo 0 2 2 1\nc nodes\n0 0 -1\n1 1 -2\nc couplers\n0 1 6\n",
        "1\n2 3\n1 1 -1\n1 2 3\n2 2 -2\n",
        "%%MatrixMarket matrix coordinate integer general\n2 2 3\n1 1 -1\n1 2 6\n2 2 -2\n",
        "%%MatrixMarket matrix array integer symmetric\n2 2\n-1\n3\n-2\n",
    ],
)
def test_one_qubo_in_every_format(saved, text):
    assert triples(read_biqmac(saved(text))) == [(0, 0, -1), (0, 1, 6), (1, 1, -2)]


@pytest.mark.parametrize("form", [np.array, sparse.coo_array])
@pytest.mark.parametrize("symmetric", [False, True])
def test_what_scipy_writes(tmp_path, form, symmetric):
    matrix = np.random.default_rng(0).integers(-9, 9, (4, 4))
    matrix = matrix + symmetric * matrix.T
    io.mmwrite(tmp_path / "q.mtx", form(matrix))
    found = to.QUBO.read(tmp_path / "q.mtx").matrix.toarray()
    assert (found + found.T).tolist() == (matrix + matrix.T).tolist()


def test_or_library_holds_several_problems_and_maximises(saved):
    path = saved(" 2\n 1 1\n 1 1 5\n\n 2 2\n 1 1 1\n 2 2 x\n")
    assert to.QUBO.read(path, instance=1).maximize
    assert not to.QUBO.read(path, maximize=False, instance=1).maximize
    for instance, message in [(None, "choose one from 1 to 2"), (3, "1 to 2"), (2, "line 7")]:
        with pytest.raises(InputError, match=message):
            read_biqmac(path, instance)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c note\np edge 3 2\ne 1 2\ne 2 4", "line 4: expected a number from 1 to 3, found 4"),
        ("%%MatrixMarket matrix coordinate real general\n2 3 0", "line 2: .* square"),
        ("%%MatrixMarket matrix coordinate real skew-symmetric\n2 2 0", "not skew-symmetric"),
        ("%%MatrixMarket matrix array real general\n9000000 9000000\n1", "but 1 follow"),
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
