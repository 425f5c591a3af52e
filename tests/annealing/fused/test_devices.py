"""Choosing a device, with a GPU faked where there is none."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import torchopt as to
from tests.annealing.fused.test_metropolis import cities
from tests.problems.fused_checks import search_of
from tests.simulator.cubin import resources_of
from torchopt.annealing import costs, selection
from torchopt.annealing.budget import Budget
from torchopt.annealing.search import Request, Search
from torchopt.annealing.steppers.base import Stepper
from torchopt.kernels import cuda_compiler
from torchopt.kernels.errors import NotCachedError

GPU = torch.device("cuda", 0)


def budget(seconds=None, steps=None):
    return Budget.of(seconds, steps, None, 1.0)


@pytest.fixture
def without_the_extra(monkeypatch):
    selection.notice_once.cache_clear()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(cuda_compiler, "find_spec", lambda name: None)
    monkeypatch.setattr(cuda_compiler, "obstacle", cuda_compiler.obstacle.__wrapped__)

    def open_engine(engine="auto", may_use_cpu=False):
        request = Request(GPU, budget(9), engine=engine)
        return selection.open_search(to.TSP.random(500, 0), request, may_use_cpu).stepper

    return open_engine


def test_auto_names_the_missing_extra_in_one_line(without_the_extra, capsys):
    engine = without_the_extra(may_use_cpu=True)
    assert (engine.name, engine.device.type) == ("fused", "cpu")
    [line] = [line for line in capsys.readouterr().err.splitlines() if "compiling" not in line]
    assert 'pip install ".[cuda]"' in line


def test_a_named_gpu_takes_the_tensor_engine_not_the_cpu(without_the_extra, monkeypatch, capsys):
    monkeypatch.setattr(to.TSP, "search", lambda _, request: SimpleNamespace(stepper=request))
    assert without_the_extra() == Request(GPU, budget(9), engine="tensor")
    assert "tensor engine" in capsys.readouterr().err
    with pytest.raises(to.InputError, match="cuda extra"):
        without_the_extra(engine="fused")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_never_falls_back_to_the_cpu():
    with pytest.raises(to.InputError, match="0 CUDA devices"):
        to.anneal(to.TSP.random(20, 0), device="cuda")


def test_compile_is_not_ignored_in_silence(capsys):
    selection.notice_once.cache_clear()
    to.anneal(to.TSP.random(20, 0), steps=10, device="cpu", compile=True)
    assert "compile=True" in capsys.readouterr().err


class Timed(Stepper):
    """A step takes `seconds` on the test's clock, for up to `width` chains at once."""

    name, now = "fused", 0.0

    def __init__(self, seconds, width, sweep):
        self.seconds, self.width = seconds, width
        self.model = SimpleNamespace(sweep=sweep)
        self.model.starts = lambda chains, seed: torch.zeros(len(chains), 1)
        self.model.energies = lambda states: states[:, 0].double()

    def advance(self, population, plan, seed, step, target):
        Timed.now += plan.steps * self.seconds * -(-len(population) // self.width)
        return population.uphill

    @property
    def workers(self):
        return self.width


def timed_search(step_seconds, workers, sweep):
    return Search(Timed(step_seconds, workers, sweep), workers, sweep, 10 * sweep**2)


def chosen_among(searches, limit, chains=None):
    """Return the name of the device whose search "auto" takes, on the clock of `Timed`."""
    problem = SimpleNamespace(search=lambda request: searches[request.device.type])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "time", SimpleNamespace(perf_counter=lambda: Timed.now))
        patch.setattr(cuda_compiler, "obstacle", lambda device: None)
        patch.setattr(torch.cuda, "is_initialized", lambda: False)
        chosen = selection.open_search(problem, Request(GPU, limit, chains), may_use_cpu=True)
    return "cuda" if chosen is searches["cuda"] else "cpu"


@pytest.mark.parametrize(
    ("limit", "chains", "sweep", "warp_seconds", "expected"),
    [
        (budget(seconds=5), None, 4000, 2e-7, "cuda"),
        (budget(seconds=5), None, 4000, 2e-6, "cpu"),  # too slow for a chain to cool
        (budget(seconds=5), None, 400_000, 2e-7, "cpu"),
        (budget(seconds=5), 4, 4000, 2e-7, "cpu"),
        (budget(steps=10**6), 4096, 4000, 2e-7, "cuda"),
        (budget(steps=10**6), 4096, 4000, 2e-5, "cpu"),
        (budget(steps=100), 4096, 4000, None, "cpu"),  # over before a GPU had started
        (budget(seconds=0.1), None, 4000, None, "cpu"),
        (budget(), None, 200, None, "cpu"),
    ],
)
def test_the_gpu_is_taken_where_it_should_do_better(limit, chains, sweep, warp_seconds, expected):
    searches = {
        "cpu": timed_search(2e-8, 8, sweep),
        "cuda": timed_search(warp_seconds, 4096, sweep),
    }
    assert chosen_among(searches, limit, chains) == expected


@pytest.mark.parametrize(("warp_seconds", "expected"), [(0.5, "cuda"), (6.0, "cpu")])
def test_recombination_goes_where_the_larger_population_converges(warp_seconds, expected):
    def breeding(workers, seconds):
        crossover = SimpleNamespace(workers=workers, seconds_per_chain=seconds, breed=lambda *_: 0)
        return replace(timed_search(2e-8, 8, 4000), crossover=crossover, strategy="recombination")

    searches = {"cpu": breeding(8, 0.05), "cuda": breeding(4096, warp_seconds)}
    assert chosen_among(searches, budget(seconds=5)) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(5, "cpu"), (500, "cuda")])
def test_auto_compiles_for_the_gpu_only_for_a_long_run(seconds, expected, monkeypatch, capsys):
    @contextmanager
    def with_an_empty_cache():
        raise NotCachedError("the kernel is not on disk")
        yield

    selection.notice_once.cache_clear()
    monkeypatch.setattr(selection.cuda, "only_cached", with_an_empty_cache)
    searches = {"cpu": timed_search(2e-8, 8, 400), "cuda": timed_search(2e-7, 4096, 400)}
    assert chosen_among(searches, budget(seconds=seconds)) == expected
    assert ("would take longer than this run" in capsys.readouterr().err) == (expected == "cpu")


@pytest.mark.gpu
@pytest.mark.failing_kernel
def test_a_refused_launch_means_the_cpu_for_auto_and_an_error_for_cuda(monkeypatch, capsys):
    def refuse(*arguments):
        raise RuntimeError("CUDA_ERROR_NO_BINARY_FOR_GPU")

    monkeypatch.setattr(cuda_compiler.Compiled, "launch", refuse)
    for cost in "GPU_START", "GPU_SEARCH", "GPU_COMPILATION":
        monkeypatch.setattr(costs, cost, 0.0)
    selection.notice_once.cache_clear()
    assert to.anneal(cities(300), steps=100).device == "cpu"
    [line] = [line for line in capsys.readouterr().err.splitlines() if "compiling" not in line]
    assert "running on the CPU" in line
    with pytest.raises(to.InputError, match=r"cannot be launched \(CUDA_ERROR_NO_BINARY"):
        to.anneal(cities(300), steps=100, device="cuda")


@pytest.mark.gpu
def test_the_default_chains_are_those_that_the_card_holds_at_once():
    search = search_of(cities(300), GPU, budget(5), strategy="independent")
    used = resources_of("metropolis", lambda: selection.pace(search, 1))
    warps = search.chains / torch.cuda.get_device_properties(0).multi_processor_count
    assert 12 <= warps <= min(32, 2048 // used.registers)
