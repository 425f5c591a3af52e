import numpy as np
import pytest
import torch

from torchopt.runtime.errors import InputError
from torchopt.runtime.labels import as_orderings, position, positions

LABELS = [
    list("abcd"),
    [1, 2, 3, 4],
    [2, 0, 3, 1],
    ["2", "0", "3", "1"],
    [(0, k) for k in range(4)],
]


@pytest.mark.parametrize("labels", LABELS)
def test_labels_and_tensors_of_positions_name_the_same_items(labels):
    order = [3, 1, 0, 2]
    named = [labels[k] for k in order]
    for given in named, torch.tensor(order), [named], [torch.tensor(order)]:
        assert as_orderings(given, labels, 4, "city").tolist() == [order]
    assert [position("start", item, labels, 4) for item in named] == order
    assert position("start", torch.tensor(3), labels, 4) == 3
    for pairs in [named[:2]], torch.tensor([order[:2]]):
        assert positions("edges", pairs, labels, 4).tolist() == [order[:2]]


def test_a_number_is_a_position_only_where_it_cannot_be_a_label():
    assert position("start", 1, list("abcd"), 4) == 1
    assert position("start", 1, ["1", "2", "3", "4"], 4) == 0
    assert as_orderings([3, 1, 0, 2], [1, 2, 3, 4], 4, "city").tolist() == [[3, 1, 0, 2]]
    with pytest.raises(InputError, match="start names 0, which is not one of the labels"):
        position("start", 0, [1, 2, 3, 4], 4)


@pytest.mark.parametrize(
    ("given", "labels", "message"),
    [
        (np.array([3, 1, 0, 2]), [2, 0, 3, 1], "labels or the positions"),
        (list("abca"), list("abcd"), "'d' is missing"),
        (list("abac"), list("abac"), "labels repeat"),
    ],
)
def test_an_ordering_that_could_be_misread_is_refused(given, labels, message):
    with pytest.raises(InputError, match=message):
        as_orderings(given, labels, 4, "city")
