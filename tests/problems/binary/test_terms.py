import networkx as nx
import numpy as np
import pandas as pd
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
    "shuffled frame": lambda m: pd.DataFrame(m).iloc[[3, 1, 0, 4, 2], ::-1],
    "stacked frame": lambda m: pd.DataFrame(m).stack()[::-1],
    "masked": lambda m: np.ma.array(m + 5 * (m == 0), mask=m == 0),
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


def test_a_frame_is_read_by_its_labels_and_keeps_them():
    frame = pd.DataFrame([[-1, 9], [0, -2]], list("ba"), list("ba"))[["a", "b"]]
    problem = to.QUBO(frame)
    assert to.anneal(problem, steps=100, seed=0).labelled == {"b": 0, "a": 1}
    assert problem.evaluate(pd.Series({"a": 1, "b": 0})) == -2
    assert to.anneal(problem, steps=0, initial=pd.DataFrame({"a": [0], "b": [1]})).value == -1


@pytest.mark.parametrize(
    ("J", "labels"),
    [
        (np.zeros((3, 3)), [2, 0, 1]),
        (np.zeros((3, 3)), "cab"),
        ({(0, 1): 0}, [2, 0, 1]),
        ({(0, 1): 0}, "cab"),
        ({("b", "a"): 0}, "cab"),
        (pd.DataFrame(0, list("abc"), list("bca")), "cab"),
    ],
)
def test_a_series_puts_each_bias_on_its_own_spin(J, labels):
    problem = to.Ising(J, pd.Series([5, -3, -1], list(labels)))
    best = dict(zip(labels, [-1, 1, 1], strict=True))
    assert to.anneal(problem, steps=100, seed=0).labelled == best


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
        (lambda: to.QUBO({(0, 1): 10**19}), "too large"),
        (lambda: to.Ising([[0]], [-(2**63)]), "too large"),
        (lambda: to.MaxCut([[0, 2**62], [-(2**62), 0]]), "one weight"),
        (lambda: to.QUBO(pd.DataFrame(0, ["a", "b"], ["a", "c"])), "lack the label 'b'"),
        (lambda: to.Ising(np.eye(2), pd.Series([1, 2], ["a", "a"])), "label twice"),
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
