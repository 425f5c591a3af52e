import csv

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import torchopt as to
from tests.problems.binary.cases import random_matrix
from torchopt.formats.qaplib import read_sln


def costs(flows, distances, places):
    return (flows * distances[places[:, :, None], places[:, None, :]]).sum((1, 2))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("scale", [9, 10**6, 1e-9])
@pytest.mark.real_gpu("too many kernels and steps to simulate")
def test_optima_match_enumeration(size, scale, device):
    matrices = random_matrix(size, scale, seed=1), random_matrix(size, scale, seed=2)
    problem = to.QAP(*matrices)
    result = to.anneal(problem, steps=5000, chains=16, seed=0, device=device)
    exactly = {"rel": 1e-13, "abs": 0}
    least = costs(*matrices, problem.all_solutions().numpy()).min()
    assert result.value == pytest.approx(least, **exactly)
    assert isinstance(result.value, type(scale))
    found = costs(*matrices, result.solutions.numpy())
    assert result.values.numpy() == pytest.approx(found, **exactly)


def test_the_tensor_engine_solves_the_same_problem(device):
    matrices = random_matrix(5, seed=1), random_matrix(5, seed=2)
    problem = to.QAP(*matrices)
    result = to.anneal(problem, steps=200, chains=32, seed=0, engine="tensor", device=device)
    assert result.value == costs(*matrices, problem.all_solutions().numpy()).min()
    assert result.values.tolist() == costs(*matrices, result.solutions.numpy()).tolist()


def test_every_shared_solution_has_its_published_cost(data):
    folder = data / "qaplib"
    for row in csv.DictReader((folder / "best_known.csv").read_text().splitlines()):
        places, cost = read_sln(folder / f"{row['name']}.sln")
        places = places.argsort() if row["name"] == "kra30a" else places  # it lists the inverse
        assert to.QAP.read(folder / f"{row['name']}.dat").evaluate(places) == cost


@pytest.mark.parametrize(("name", "best"), [("had12", 1652), ("nug30", 6124), ("lipa50a", 62093)])
def test_published_optima_are_reached(data, name, best):
    problem = to.QAP.read(data / "qaplib" / f"{name}.dat")
    assert to.anneal(problem, steps=10**6, chains=32, target=best, seed=0).value == best


def test_costs_past_64_bits_are_exact():
    big = np.full((2, 2), 2**40 + 1)
    assert to.anneal(to.QAP(big, big)).value == 4 * (2**40 + 1) ** 2


def test_tensors_lists_and_sparse_matrices_are_taken():
    flows = [[0, 2], [0, 0]]
    for given in (flows, torch.tensor(flows), sparse.csr_array(np.array(flows))):
        assert to.QAP(given, [[0, 3], [5, 0]]).evaluate([1, 0]) == 10


def test_a_flat_problem_ends_with_real_temperatures():
    result = to.anneal(to.QAP(random_matrix(6, 1.0) * (1 - np.eye(6)), 1 - np.eye(6)), seconds=0.02)
    assert 0 < result.schedule.end <= result.schedule.start < np.inf


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: to.QAP(np.eye(2), np.eye(3)), "2 facilities.*3 locations"),
        (lambda: to.QAP(np.ones((2, 3)), np.eye(2)), "flows must be a square"),
        (lambda: to.QAP(np.eye(2), [[0, np.nan], [0, 0]]), r"distances\[0, 1\] is NaN"),
        (lambda: to.QAP(sparse.eye_array(10**6), np.eye(2)), "1 to 4,096"),
        (lambda: to.QAP([[1e200]], [[1e200]]), "too large"),
        (lambda: to.anneal(to.QAP(np.eye(3), np.eye(3)), initial=[0, 1, 1]), "location 2"),
        (lambda: to.QAP(np.eye(10), np.eye(10)).all_solutions(), "too many"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(to.InputError, match=cause):
        make()


def test_frames_are_read_by_their_labels_and_name_the_answer():
    teams, rooms = ["x", "y", "z"], ["hall", "lab", "shed"]
    flows = pd.DataFrame([[0, 9, 1], [4, 0, 0], [0, 6, 0]], teams, teams).iloc[:, ::-1]
    distances = pd.DataFrame([[0, 1, 5], [1, 0, 2], [5, 2, 0]], rooms, rooms).iloc[[2, 0, 1]]
    problem = to.QAP(flows, distances)
    result = to.anneal(problem)
    assert result.labelled == {"x": "hall", "y": "lab", "z": "shed"}
    assert problem.evaluate(result.labelled) == result.value == 30
    assert problem.evaluate(pd.Series(result.labelled)[::-1]) == 30
    with pytest.raises(to.InputError, match="'shed' is missing"):
        problem.evaluate({"x": "hall", "y": "lab", "z": "lab"})


def test_whole_numbers_that_label_locations_are_not_taken_for_positions():
    rooms = [3, 1, 2]
    distances = pd.DataFrame([[0, 1, 5], [1, 0, 2], [5, 2, 0]], rooms, rooms)
    problem = to.QAP([[0, 9, 1], [4, 0, 0], [0, 6, 0]], distances)
    result = to.anneal(problem)
    for same in (result.solution, result.labelled, rooms, np.array(rooms), pd.Series(rooms)):
        assert problem.evaluate(same) == 30
