import itertools

import numba
import numpy as np
import pytest

from torchopt.kernels.jit import as_device_function


def shuffled_table(row, column):
    table = np.arange(12).reshape(3, 4)
    table[row, column] += 100
    table[row][column] *= 2
    return table[row, column] + table[row].sum() + table[1:, column].sum() + (5, 6, 7)[row]


@pytest.fixture(scope="module")
def compiled():
    function = as_device_function(shuffled_table, allocates=True)
    return numba.njit(lambda row, column: function(row, column))


def test_indices_from_either_end_give_what_numpy_gives(compiled):
    for row, column in itertools.product(range(-3, 3), range(-4, 4)):
        assert compiled(row, column) == shuffled_table(row, column)


@pytest.mark.parametrize("index", [(3, 0), (-4, 0), (0, 4), (0, -5), (2**62, 0), (0, -(2**63))])
def test_an_index_past_either_end_is_an_error(compiled, index):
    with pytest.raises(IndexError):
        compiled(*index)
