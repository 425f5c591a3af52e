import numpy as np
import pytest

from torchopt import InputError
from torchopt.formats.qaplib import read_qaplib, read_sln


@pytest.mark.parametrize(
    "text",
    [
        "2\n\n1 2\n3 4\n\n5 6\n7 8\n",
        "2 99\n1 2 3\n4 5 6 7\n8",
        "2 1 2 3 4 5 6 7 8",
        "Two rooms\n2,\n1,2\n3,4\n,\n5,6\n7,8\n",
    ],
)
def test_an_instance_reads_the_same_however_it_is_typed(saved, text):
    found = read_qaplib(saved(text, "a.dat"))
    assert [found.flows.tolist(), found.distances.tolist()] == [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    assert found.flows.dtype == np.int64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1e12\n1 2", "the size must be"),
        ("2\n1 2 3 4\n5 6 7", "need 8 numbers, but 7 follow"),
        ("2\n1 2 3 4\n5 inf 7 8", "line 3: expected a finite number"),
    ],
)
def test_a_bad_instance_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_qaplib(saved(text, "a.dat"))


def test_shared_solutions_have_their_cost(data):
    paths = list((data / "qaplib").glob("*.sln"))
    assert paths
    for path in paths:
        found, (places, cost) = read_qaplib(path.with_suffix(".dat")), read_sln(path)
        places = places.argsort() if path.stem == "kra30a" else places
        assert (found.flows * found.distances[np.ix_(places, places)]).sum() == cost
