import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchopt.problems.sums import exact_sum


@given(st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_integers_never_overflow(terms):
    assert exact_sum([np.array(terms, np.int64)]) == sum(terms)


@pytest.mark.parametrize("seed", range(5))
def test_small_terms_survive_large_ones_that_cancel(seed):
    rng = np.random.default_rng(seed)
    large = 1e9 * rng.normal(size=500)
    terms = rng.permutation(np.concatenate([large, -large, 1e-6 * rng.random(500)]))
    assert exact_sum(np.split(terms, 3)) == pytest.approx(math.fsum(terms), rel=1e-14, abs=0)
    assert terms.sum() != pytest.approx(math.fsum(terms), rel=1e-6, abs=0)
