import itertools

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.markov.chains import random_chain, sampling_tolerance
from torchopt.markov import MarkovChain, total_variation
from torchopt.markov.analysis import paths

P, START = random_chain(3, 3, 0.7), [0.2, 0.0, 0.8]


def test_a_path_has_the_product_of_its_steps():
    chain = MarkovChain([[0.9, 0.1], [1, 0]])
    assert chain.path_probability([0, 0, 1, 0]) == pytest.approx(0.09)
    assert chain.path_probability([0, 0, 1, 0], [0.5, 0.5]) == pytest.approx(0.045)
    assert chain.path_probability([0, 1, 1]) == 0
    assert chain.path_probability([1]) == 1
    assert chain.path_probability([0, 1] * 1000, log=True) == pytest.approx(1000 * np.log(0.1))


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_whole_paths_turn_up_as_often_as_their_probability_says(layout, device):
    chain, count = MarkovChain(layout(P), device=device), 100_000
    law = chain.path_probability(list(itertools.product(range(3), repeat=4)), START).cpu()
    codes = chain.simulate(START, 3, paths=count, seed=0).cpu() @ torch.tensor([27, 9, 3, 1])
    found = codes.bincount(minlength=81) / count
    assert total_variation(found, law) < sampling_tolerance(law, count)
    assert found[law == 0].sum() == 0


def test_each_chain_of_a_batch_walks_its_own_matrix(device):
    turn = np.roll(np.eye(3), 1, 1)
    walked = MarkovChain([turn, turn.T], device=device).simulate(0, 3, paths=2)
    assert walked.tolist() == [[[0, 1, 2, 0]] * 2, [[0, 2, 1, 0]] * 2]


def test_a_long_walk_repeats_for_its_seed_and_takes_only_possible_steps(monkeypatch, device):
    monkeypatch.setattr(paths, "DRAWS_AT_ONCE", 1)
    chain = MarkovChain(random_chain(0, 30, 0.3), device=device)
    walked = chain.simulate(0, 150, paths=20, seed=1)
    assert torch.equal(chain.simulate(0, 150, paths=20, seed=1), walked)
    assert not torch.equal(chain.simulate(0, 150, paths=20, seed=2), walked)
    assert chain.path_probability(walked, log=True).isfinite().all()
