import multiprocessing
import sys
from types import ModuleType

import numba
import numpy as np
import pytest
import torch

from torchopt.kernels import cache
from torchopt.kernels.jit import as_device_function, kernel
from torchopt.kernels.launch import launch
from torchopt.kernels.threads import in_threads
from torchopt.runtime.progress import notice_once

GENERATED = """
from typing import NamedTuple
import settings
from settings import WEIGHT
from torchopt.kernels.jit import method, device_function

class Job(NamedTuple):
    shift: int

    def value(self):
        return helper(self.shift)

@method
def value(job):
    return job.value()

@device_function
def helper(x):
    return WEIGHT * x + settings.OFFSET + {}

@device_function
def task(job, row, index, worker):
    row[0] = value(job)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Its functions and classes are new at each call, as in a new process."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "settings", settings := ModuleType("settings"))

    def run(weight=1, offset=0, literal=0):
        notice_once.cache_clear()
        settings.WEIGHT, settings.OFFSET, rows = weight, offset, torch.zeros(1, 1).long()
        exec(GENERATED.format(literal), scope := {})
        launch(scope["task"], scope["Job"](10), rows)
        return int(rows), "compiling" in capsys.readouterr().err

    return run


def test_generated_code_is_compiled_once_and_again_after_any_edit(run):
    assert [run(), run()] == [(10, True), (10, False)]
    assert [run(weight=-4), run(offset=1), run(literal=2)] == [(-40, True), (11, True), (12, True)]
    assert run(weight=-4) == (-40, False)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:99] + b"?" + data[100:]])
def test_a_damaged_file_is_replaced(run, damage):
    run()
    [file] = cache.folder().glob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(10, True), (10, False)]


def test_a_kernel_runs_where_nothing_can_be_written(run, tmp_path, capsys):
    (tmp_path / "torchopt").touch()
    notice_once.cache_clear()
    assert kernel(lambda x: x + 1)(1) == 2
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err


def test_the_oldest_kernels_make_room(run, monkeypatch):
    monkeypatch.setattr(cache, "MOST_KERNELS", 1)
    assert [run(), run(2), run(2)] == [(10, True), (20, True), (20, False)]
    assert len(list(cache.folder().glob("*.nbc"))) == 1


def test_a_users_function_is_frozen_with_its_helpers_and_constants():
    helpers = ModuleType("helpers")
    vars(helpers).update(np=np, WEIGHTS=np.array([2]))
    exec("def h(x): return np.full(3, WEIGHTS[0] * x).sum()", vars(helpers))
    scope = {"numba": numba, "helpers": helpers}
    exec("@numba.njit\ndef g(x): return helpers.h(x)\ndef f(x): return g(x)", scope)
    first, again = (
        as_device_function(scope["f"], allocates=True),
        as_device_function(scope["f"], allocates=True),
    )
    helpers.WEIGHTS[0] = 5
    second = as_device_function(scope["f"], allocates=True)
    assert first is again
    assert kernel(lambda x: (first(x), second(x)), _nrt=False)(1) == (6, 15)


def test_other_peoples_numba_code_is_untouched(capsys):
    notice_once.cache_clear()
    exec("def f(x): return x", scope := {})
    assert numba.njit(scope["f"])(1) == 1
    assert not capsys.readouterr().err


def test_an_error_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda thread, threads: 1 / (thread - 2), 3)


def parallel_sum(count):
    return float(torch.ones(count).sum())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_pool_works_after_its_parent_has_used_threads(threads):
    threads(2)
    assert parallel_sum(10**6) == 10**6
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(parallel_sum, [10**6]).get(60) == 10**6
