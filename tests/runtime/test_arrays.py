import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from torchopt.runtime.arrays import aligned, as_numbers, as_sparse, as_square
from torchopt.runtime.errors import InputError

ROADS = np.array([[0, 3], [4, 0]])
TABLE = np.arange(9).reshape(3, 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        sparse.csr_array,
        sparse.lil_matrix,
        lambda roads: torch.tensor(roads).to_sparse(),
        lambda roads: torch.tensor(roads).to_sparse_csr(),
        lambda roads: np.ma.masked_equal(roads, 0),
        lambda roads: torch.masked.masked_tensor(torch.tensor(roads), torch.tensor(roads) > 0),
    ],
)
def test_absent_entries_take_the_value_that_the_caller_gives_them(make):
    assert as_numbers("d", make(ROADS), np.inf).tolist() == [[np.inf, 3], [4, np.inf]]
    zeros = as_numbers("d", make(ROADS), 0)
    assert (zeros.tolist(), zeros.dtype) == (ROADS.tolist(), np.int64)


def test_a_masked_entry_with_no_meaning_is_refused():
    with pytest.raises(InputError, match=r"points\[1, 0\] is masked"):
        as_numbers("points", np.ma.masked_equal(ROADS, 4))


def test_repeats_add_up_without_wrapping_and_stored_zeros_stay():
    places = [0, 0, 1], [1, 1, 0]
    entries = as_sparse("d", sparse.coo_array((np.int8([100, 100, 0]), places)))
    assert entries.data.tolist() == [200, 0]
    with pytest.raises(InputError, match="too large"):
        as_sparse("d", sparse.coo_array(([2**62, 2**62, 0], places)))


@pytest.mark.parametrize("given", [[10**19], [1, -(10**30)], np.uint64([2**64 - 1])])
def test_integers_that_would_wrap_are_refused(given):
    with pytest.raises(InputError, match=f"holds {given[-1]}, too large"):
        as_numbers("d", given)


def test_nullable_columns_keep_their_integers_and_their_gaps():
    table = pd.DataFrame({"a": [2**60 + 1, 2], "b": [3, 4]}, dtype="Int64")
    assert as_numbers("d", table).tolist() == [[2**60 + 1, 3], [2, 4]]
    table.iloc[1, 0] = pd.NA
    assert np.isnan(as_numbers("d", table)).tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        (pd.DataFrame(TABLE, list("bca"), list("bca")).sort_index(axis=1), list("bca")),
        (pd.DataFrame(TABLE, columns=list("bca")), list("bca")),
        (pd.DataFrame(TABLE, index=list("bca")), list("bca")),
        (pd.DataFrame(TABLE, [7, 8, 9], list("789")).iloc[:, ::-1], [7, 8, 9]),
        (pd.DataFrame(TABLE).iloc[[2, 0, 1], [1, 0, 2]], None),
        (pd.DataFrame(TABLE, columns=list("012")).iloc[:, ::-1], None),
        (TABLE, None),
    ],
)
def test_a_square_table_is_aligned_by_its_labels(table, labels):
    matrix, found = as_square("d", table)
    assert (matrix.tolist(), found) == (TABLE.tolist(), labels)


@pytest.mark.parametrize(
    ("columns", "message"), [("abx", "lack the label 'c'"), ("aab", "'a' twice")]
)
def test_labels_that_do_not_match_are_refused(columns, message):
    with pytest.raises(InputError, match=f"columns of d .*{message}"):
        as_square("d", pd.DataFrame(TABLE, list("abc"), list(columns)))


def test_a_series_follows_the_labels_of_another_argument():
    assert aligned("h", pd.Series({"b": 2, "a": 1}), ["a", "b"]).tolist() == [1, 2]
    assert aligned("h", pd.Series({1: 2, 0: 1}), None).tolist() == [1, 2]
    with pytest.raises(InputError, match="unknown label 'c'"):
        aligned("h", pd.Series({"b": 2, "a": 1, "c": 0}), ["a", "b"])
