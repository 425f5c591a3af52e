import csv

import dimod
import numpy as np
import pandas as pd
import pytest
from dimod.serialization import coo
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
        "%MatrixMarket matrix coordinate real symmetric\n4 4 2\n2 1 1.5\n3 1 -2\n",
        "%%MatrixMarket matrix coordinate real symmetric\n% 1 note\n4 4 2\n2 1 1.5\n3 1 -2\n",
    ],
)
def test_one_graph_is_read_however_it_is_typed(saved, text):
    graph = read_gset(saved(text, "G0.txt"))
    assert (graph.name, graph.size, triples(graph)) == ("G0", 4, [(0, 1, 1.5), (0, 2, -2)])


def test_weights_and_edges_may_be_left_out(saved):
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
def test_every_format_gives_the_same_qubo(saved, text):
    assert triples(read_biqmac(saved(text))) == [(0, 0, -1), (0, 1, 6), (1, 1, -2)]


@pytest.mark.parametrize("form", [np.array, sparse.coo_array])
@pytest.mark.parametrize("symmetric", [False, True])
def test_what_scipy_writes_is_read_back(tmp_path, form, symmetric):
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
        ("3 3 2\n2 1 1\n3 1 1\n", "line 1: expected two counts in this header"),
        ("9 5\n1 2\n2 3", "promises 5 entries, but 2 follow; if each line is an edge"),
        ("3 2\n1 2\n2 4", "line 3: expected a number from 1 to 3, found 4"),
        ("0 1 1\n1 2 1\n2 0 1\n1 0 -1", "line 4: line 1 gives this edge another weight"),
        ("0 1\n1 2.5\n2 3", "line 2: column 2: expected a whole number"),
        ("one,other\nann,bo\nbo,cy\ncy,di", "line 1: this line could be a header or an edge"),
        ("ann,bo,1\nbo,,2\ncy,di,3", "line 2: column 2: expected the name of a vertex"),
        ("ann,bo\nbo,cy,2\ncy,di,3\ndi,ann,1", "line [12]"),
        ("ann,1,2\nbo,3,4\ncy,5,6\ndi,7,8", "two whole numbers or two names"),
        ("0,1,2,3\n1,0,,3\n2,1,0,3\n3,3,3,0", "line 2: column 3: expected a finite number"),
        ("u,v\n0,1\n#N/A,2\n2,3\n3,4", "line 3: column 1: expected a number"),
        ("0,1,2,3\n1,0,1,3", "found 2 rows of 4 cells"),
        ("3 2\n1 2 1\n\n0 1 1", "line 4: expected a number from 1 to 3, found 0"),
        ("3 2\n1 2 1\n2 3", "line 3: expected 'i j weight', found '2 3'"),
        ("3 2\n1 2 1\n2 3 nan", "line 3: column 3: expected a finite number"),
        ("3 3\n1 2 1\n2 3 1\n2 1 1", "line 4: the pair 2 1 is already on line 2"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_gset(saved(text))


def test_a_slip_deep_in_a_large_file_gets_its_line(saved):
    lines = [f"{i} {i + 1} 1" for i in range(1, 50_000)]
    lines[44_000] = "7 8 l"
    with pytest.raises(InputError, match="line 44002: column 3: expected a number, found 'l'"):
        read_gset(saved("50000 49999\n" + "\n".join(lines)))


@pytest.mark.parametrize(("folder", "suffix"), [("gset", "txt"), ("qubo", "sparse")])
def test_the_public_instances_have_their_published_sizes(data, folder, suffix):
    for known in csv.DictReader((data / folder / "best_known.csv").read_text().splitlines()):
        entries = read_biqmac(data / folder / f"{known['name']}.{suffix}")
        assert (entries.size, entries.weights.dtype.kind) == (int(known["n"]), "i")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("snap.txt", "# Nodes: 4\n# FromNodeId\tToNodeId\n30\t3\n3\t30\n3\t7\n7\t30\n7\t7\n7\t9\n"),
        ("bare.txt", "3 7\n3 30\n7 30\n7 9\n"),
        ("named.csv", "node_1,node_2\n3,7\n3,30\n7,30\n7,9\n"),
        ("repository.edges", "% sym unweighted\n30 3\n3 7\n7 30\n7 9\n"),
        ("gephi.csv", "Weight,Source,Type,Target\n1,3,x,7\n1,3,x,30\n1,7,x,30\n1,7,x,9\n"),
        ("weighted.csv", "source;target;weight\n3;7;1\n30;3;1\n7;30;1\n7;9;1\n7;3;1\n"),
    ],
)
def test_a_list_of_edges_keeps_its_own_numbers(saved, name, text):
    problem = to.MaxCut.read(saved(text, name))
    assert problem.labels == [3, 7, 9, 30]
    assert problem.matrix.sum() == 4
    assert problem.evaluate({3: 0, 7: 1, 9: 0, 30: 0}) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bare.txt", "c p\np q\nq c\nq z\n"),
        ("paragraphs.txt", "c p\np q\n\nq c\n# the leaf\nq z\np c\n"),
        ("weighted.txt", "c p 1\np q 1\nq c 1\nq z 1\n"),
        ("igraph.csv", "from,to\nc,p\np,q\n\nq,c\nq,z\n"),
        ("titled.csv", "Who knows whom\none;other;strength\nc;p;1\np;q;1\nq;c;1\nq;z;1\n"),
        ("gephi.csv", "Weight,Source,Type,Target\n1,c,x,p\n1,p,x,q\n1,q,x,c\n1,q,x,z\n"),
    ],
)
def test_a_list_of_edges_may_name_its_vertices(saved, name, text):
    problem = to.MaxCut.read(saved(text, name))
    assert problem.labels == ["c", "p", "q", "z"]
    assert problem.matrix.sum() == 4
    assert problem.evaluate({"c": 0, "p": 0, "q": 1, "z": 0}) == 3


def test_the_suffix_edges_makes_a_doubtful_first_line_an_edge(saved):
    assert to.MaxCut.read(saved("a b\nc d\n", "pairs.edges")).labels == ["a", "b", "c", "d"]


@pytest.mark.parametrize("size", [3, 4, 9])
@pytest.mark.parametrize("writer", ["numpy", "numpy, spaced", "pandas", "pandas, labelled"])
def test_a_whole_matrix_is_read_as_given(tmp_path, size, writer):
    matrix, path = np.random.default_rng(0).integers(-9, 9, (size, size)), tmp_path / "q.csv"
    labels = list("abcdefghi"[:size]) if writer == "pandas, labelled" else None
    if writer.startswith("numpy"):
        np.savetxt(path, matrix, **({} if "spaced" in writer else {"fmt": "%d", "delimiter": ","}))
    else:
        pd.DataFrame(matrix, labels, labels).to_csv(path)
    problem = to.QUBO.read(path)
    assert problem.matrix.toarray().tolist() == matrix.tolist()
    assert list(problem.labelled(problem.all_solutions()[0])) == (labels or list(range(size)))


def test_three_lines_of_three_numbers_are_never_misread(saved):
    assert to.MaxCut.read(saved("0,1,2\n1,0,4\n2,4,0")).matrix.sum() == 7
    assert to.MaxCut.read(saved("1,2,5\n2,3,4\n1,3,7")).matrix.sum() == 16
    assert to.QUBO.read(saved("1 2 5\n2 3 4\n1 3 7", "q.edges")).matrix.sum() == 16
    with pytest.raises(InputError, match="could be a matrix or a list"):
        to.QUBO.read(saved("1,2,5\n2,3,4\n1,3,7"))


@pytest.mark.parametrize("terms", [3, 6])
@pytest.mark.parametrize(("vartype", "says_so"), [("BINARY", 0), ("BINARY", 1), ("SPIN", 1)])
def test_coo_text_has_the_energies_of_its_dimod_model(saved, vartype, says_so, terms):
    more = {(2, 5): -3, (0, 5): 0.25, (5, 9): 7} if terms == 6 else {}
    model = dimod.BQM({0: 1.5, 2: -2}, {(0, 2): 4} | more, 0, vartype)
    path = saved(coo.dumps(model, vartype_header=says_so))
    for kind in [to.QUBO] + [to.Ising] * (vartype == "SPIN"):
        problem = kind.read(path)
        for sample, energy in dimod.ExactSolver().sample(model).data(["sample", "energy"]):
            assert problem.evaluate(dict(sample)) == energy


def test_an_ising_file_has_its_biases_on_the_diagonal(saved):
    problem = to.Ising.read(saved("3 3\n1 2 -1\n2 3 2\n1 1 5\n"), maximize=True)
    assert to.anneal(problem, steps=100, seed=0).value == 8
    with pytest.raises(InputError, match="holds bits"):
        to.Ising.read(saved("# vartype=BINARY\n0 1 1.0"))
