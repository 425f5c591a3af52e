import numpy as np

from torchopt.annealing.history import MOST_RECORDS, History, Record


def test_a_long_history_stays_small_and_even_and_keeps_both_ends():
    history = History()
    for step in range(20_003):
        history.add(Record(0.0, step, 0.0, 0.0, 1.0, 0.5))
    assert MOST_RECORDS // 2 <= len(history) <= MOST_RECORDS + 2
    assert (history.steps[0], history.steps[-1]) == (0, 20_002)
    assert len(set(np.diff(history.steps[:-1]))) == 1
