from typing import Any, NamedTuple

import numba
import pytest
import torch

from torchopt.kernels import cache
from torchopt.kernels.erasure import erasing
from torchopt.kernels.jit import device_function, kept, method
from torchopt.kernels.launch import launch


class Job(NamedTuple):
    rule: Any
    times: int


class Shift(NamedTuple):
    by: int

    def applied(self, value):
        return value + self.by


class Lookup(NamedTuple):
    table: Any

    def applied(self, value):
        if value >= len(self.table):
            raise IndexError("past the table")
        return self.table[value]


@method
def applied(rule, value):
    return rule.applied(value)


@erasing(applied)
def with_rule_erased(job, examples):
    return job


@kept
def iterated(job, value):
    for _ in range(job.times):
        value = applied(job.rule, value)
    return value


@device_function
def iterate(job, row, index, worker):
    row[0] = iterated(with_rule_erased(job, ((row[0],),)), row[0])


def test_one_compiled_loop_serves_values_of_different_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    rows = torch.tensor([[0], [1]])
    launch(iterate, Job(Shift(1), 2), rows)
    assert rows.tolist() == [[2], [3]]
    launch(iterate, Job(Lookup(torch.tensor([9, 0, 3, 1])), 2), rows)
    assert rows.tolist() == [[1], [0]]
    assert len(list(cache.folder().glob("iterated_*"))) == 1
    with pytest.raises(IndexError, match="past the table"):
        launch(iterate, Job(Lookup(torch.tensor([9, 0, 3, 1])), 3), rows)
