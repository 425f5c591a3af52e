import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import random_matrix

MATRIX = random_matrix(5, 7, 0.6)
FORMS = {
    "list": np.ndarray.tolist,
    "int8": lambda m: m.astype(np.int8),
    "tensor": lambda m: torch.tensor(m, dtype=torch.float32, requires_grad=True),
    "sparse tensor": lambda m: torch.tensor(m).to_sparse(),
    "csc matrix": sparse.csc_matrix,
    "dok array": sparse.dok_array,
    "dict": lambda m: dict(reversed(list(np.ndenumerate(m)))),
    "graph": lambda m: nx.from_numpy_array(m, create_using=nx.DiGraph),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [to.QUBO, to.Ising, to.MaxCut])
def test_every_input_type_gives_the_same_problem(kind, form):
    matrix = MATRIX + MATRIX.T if kind is to.MaxCut else MATRIX
    plain, problem = kind(matrix), kind(FORMS[form](matrix))
    solutions = plain.all_solutions()
    assert list(map(problem.evaluate, solutions)) == list(map(plain.evaluate, solutions))
    assert problem.form().linear.tolist() == plain.form().linear.tolist()


def test_answers_come_back_under_the_labels():
    problem = to.Ising({("a", (1, 2)): 2, ((1, 2), 7): -1}, {"a": 1, "alone": -3})
    result = to.anneal(problem, steps=200, seed=0)
    assert result.labelled == {"a": -1, (1, 2): 1, 7: 1, "alone": 1}
    assert problem.labels == ["a", (1, 2), 7, "alone"]
    assert problem.evaluate(result.labelled) == result.value == -7
    assert to.anneal(problem, steps=0, initial=[result.labelled] * 2).value == -7


def test_a_graph_keeps_isolated_vertices_and_adds_parallel_edges():
    graph = nx.MultiGraph([("u", "v"), ("v", "u"), ("v", "v"), ("v", "w", {"weight": 5})])
    graph.add_node("alone")
    result = to.anneal(to.MaxCut(graph), steps=200, seed=0)
    assert result.value == 7
    assert list(result.labelled) == list(graph)


def test_numbered_biases_go_with_numbered_labels():
    assert to.Ising({(2, 0): 1}, [10, 20, 30]).evaluate([1, -1, -1]) == -41
    assert to.Ising(np.zeros((3, 3)), {1: 20}).evaluate([1, -1, -1]) == -20


def test_an_edge_counts_once_however_it_is_given():
    assert to.MaxCut({(0, 1): 3, (1, 0): 3, (2, 1): 4}).evaluate([0, 1, 0]) == 7
    assert to.MaxCut([[0, 0.3], [0.1 + 0.2, 0]]).evaluate([0, 1]) == 0.3


def test_repeated_entries_add_up_past_their_type():
    repeated = sparse.coo_array((np.int8([100, 100]), ([0, 0], [0, 0])))
    assert to.QUBO(repeated).evaluate([1]) == 200


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_problem_keeps_its_own_copy(form):
    given = form(np.ones((2, 2)))
    problem = to.QUBO(given)
    given *= 0
    assert problem.evaluate([1, 1]) == 4


NAN = np.array([[0, 0], [np.nan, 0]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: to.QUBO(NAN), r"Q\[1, 0\] is NaN"),
        (lambda: to.QUBO(sparse.csr_array(NAN)), r"Q\[1, 0\] is NaN"),
        (lambda: to.MaxCut({("a", "b"): np.inf}), r"weights\['a', 'b'\] is inf"),
        (lambda: to.Ising({}, {"a": np.nan}), r"h\['a'\] is NaN"),
        (lambda: to.Ising(np.eye(2), [1, 2, 3]), "h must hold 2 numbers"),
        (lambda: to.Ising(np.eye(2), {"a": 1}), "h names 'a'"),
        (lambda: to.Ising({("a", "b"): 1}, [1, 2]), "give h as a dict"),
        (lambda: to.QUBO(np.ones((2, 3))), r"square.*\[2, 3\]"),
        (lambda: to.QUBO({"ab": 1}), "pairs"),
        (lambda: to.QUBO({(0, 1): "heavy"}), "real numbers"),
        (lambda: to.QUBO({}), "from 1 to"),
        (lambda: to.QUBO(sparse.coo_array((10**9, 10**9))), "from 1 to"),
        (lambda: to.MaxCut([[0, 1], [2, 0]]), r"\[0, 1\] is 1, but weights\[1, 0\] is 2"),
        (lambda: to.MaxCut({("a", "b"): 1, ("b", "a"): -1}), "one weight"),
        (lambda: to.anneal(to.QUBO([[1e305]])), "too large"),
        (lambda: to.anneal(to.Ising(np.eye(2)), initial=[1, 0]), r"solution\[1\] is 0.*-1 or 1"),
        (lambda: to.QUBO(np.eye(2)).evaluate([1, -1]), "expected 0 or 1"),
        (lambda: to.QUBO(np.eye(2)).evaluate([1]), "must hold 2 values"),
        (lambda: to.QUBO(np.eye(2)).evaluate(np.eye(2)), "one solution"),
        (lambda: to.QUBO({("a", "b"): 1}).evaluate({"a": 1}), "no value for the variable 'b'"),
        (lambda: to.QUBO(np.eye(21)).all_solutions(), "too many"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(to.InputError, match=cause):
        make()
