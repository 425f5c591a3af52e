import math
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import torchopt as to
from torchopt.annealing import budget
from torchopt.annealing.steppers.fused.stepper import FusedStepper
from torchopt.kernels.errors import KernelError
from torchopt.problems.tsp.eax.crossover import EdgeAssembly

PROBLEM = to.TSP.random(120, 0)
STRATEGIES = ["independent", "batch", "recombination"]


@pytest.fixture
def ticking_clock(monkeypatch):
    """Time passes with work alone, so tests of the budget hold on a busy machine."""
    now = [0.0]

    def charging(owner, name, seconds):
        real = getattr(owner, name)

        def charged(self, *arguments):
            now[0] += 1e-4 + seconds(*arguments)
            return real(self, *arguments)

        monkeypatch.setattr(owner, name, charged)

    charging(
        FusedStepper, "advance", lambda population, plan, *_: 1e-6 * plan.steps * len(population)
    )
    charging(
        EdgeAssembly,
        "breed",
        lambda _, __, states, ___, matings, seed: 3e-4 * len(states) * matings,
    )
    for module in ("budget", "run"):
        clock = SimpleNamespace(perf_counter=lambda: now[0])
        monkeypatch.setattr(f"torchopt.annealing.{module}.time", clock)
        monkeypatch.setattr(
            f"torchopt.annealing.{module}.compile_clock", SimpleNamespace(seconds=float)
        )


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("seconds", [0.3, 2.0])
def test_a_run_in_seconds_ends_on_time(ticking_clock, strategy, seconds):
    result = to.anneal(PROBLEM, seconds=seconds, strategy=strategy, seed=0)
    assert result.stop_reason == "seconds"
    assert result.seconds == pytest.approx(seconds, rel=0.05, abs=0.05)


@pytest.mark.parametrize(
    "limits", [{"seconds": 1.0}, {"seconds": 1.0, "steps": 10**12}, {"steps": 12_345}]
)
def test_the_cooling_fits_the_budget(ticking_clock, limits):
    result = to.anneal(PROBLEM, strategy="independent", seed=0, **limits)
    temperatures = result.history.temperature[1:]
    assert (np.diff(temperatures) <= 0).all()
    assert temperatures[0] > 0.8 * result.schedule.start
    assert temperatures[-1] == pytest.approx(result.schedule.end, rel=0.05)


def test_a_generous_time_limit_does_not_change_a_run_in_steps():
    options = {"steps": 30_000, "chains": 4, "seed": 0, "strategy": "independent"}
    capped = to.anneal(PROBLEM, seconds=1000, **options)
    assert (capped.stop_reason, capped.steps) == ("steps", 30_000)
    assert capped.solutions.equal(to.anneal(PROBLEM, **options).solutions)


def test_a_long_compilation_is_not_charged_to_the_budget(monkeypatch):
    now = {"wall": 0.0, "compiling": 0.0}
    monkeypatch.setattr(budget.time, "perf_counter", lambda: now["wall"])
    monkeypatch.setattr(budget.compile_clock, "seconds", lambda: now["compiling"])
    clock = budget.Clock(budget.Budget(seconds=5.0))
    now.update(wall=0.5, compiling=0.4)
    assert clock() == 0.5
    now.update(wall=20.1, compiling=20.0)
    assert clock() == pytest.approx(1.1)


@pytest.mark.parametrize("strategy", ["independent", "recombination"])
def test_with_no_budget_a_run_ends_by_itself(strategy):
    problem = to.TSP.random(30, 0)
    result = to.anneal(problem, strategy=strategy, seed=0)
    assert result.stop_reason == "converged"
    assert result.value == pytest.approx(to.anneal(problem, steps=10_000, seed=1).value)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_target_stops_the_run(strategy):
    target = 1.05 * to.anneal(PROBLEM, steps=20_000, chains=8, seed=0).value
    result = to.anneal(PROBLEM, target=target, steps=10**6, chains=4, strategy=strategy, seed=0)
    assert result.stop_reason == "target"
    assert result.value <= target
    assert result.steps < 10**6


def test_a_target_out_of_reach_does_not_hang():
    assert to.anneal(to.TSP.random(12, 0), target=0, chains=4).stop_reason == "converged"


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("limit", ["steps", "seconds"])
def test_an_empty_budget_returns_the_start(strategy, limit):
    best = to.anneal(PROBLEM, steps=20_000, chains=8, seed=0)
    result = to.anneal(PROBLEM, initial=best.solution, strategy=strategy, **{limit: 0})
    assert (result.stop_reason, result.steps) == (limit, 0)
    assert result.solution.equal(best.solution)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_result_is_never_worse_than_the_initial_state(strategy):
    best = to.anneal(PROBLEM, steps=20_000, chains=32, seed=0)
    options = {"steps": 50, "chains": 4, "schedule": 100.0, "strategy": strategy}
    assert to.anneal(PROBLEM, initial=best.solution.tolist(), **options).value <= best.value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "chains must be a whole number, 1 or more"),
        ({"steps": -1}, "steps must be"),
        ({"steps": 2.5}, "steps must be"),
        ({"seconds": math.nan}, "seconds must be"),
        ({"seconds": "5"}, "seconds must be"),
        ({"target": math.nan}, "target must be a number"),
        ({"seed": -1}, "seed must be"),
        ({"schedule": -1.0}, "temperature must be"),
        ({"schedule": lambda progress: 0.5 - progress, "steps": 99}, "temperature must be"),
        ({"schedule": "geometrik"}, "did you mean 'geometric'"),
        ({"strategy": "bach"}, "did you mean 'batch'"),
        ({"engine": "fast"}, "unknown engine"),
        ({"device": "gpu"}, "unknown device"),
        ({"initial": [0] * 120}, "city 1 is missing"),
        ({"initial": range(5)}, r"shape \[5\]"),
        ({"initial": [range(120)] * 3, "chains": 2}, "3 initial states, but only 2 chains"),
        ({"chains": 10**12}, r"needs .* GB.* chains would fit"),
        ({"strategy": "recombination", "engine": "tensor"}, "needs a crossover"),
        ({"evaluations": 9, "steps": 9}, "not both"),
        ({"evaluations": 9, "chains": 5}, "at least 10 evaluations"),
        ({"checkpoint_every": 1}, "needs checkpoint="),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(to.InputError, match=message):
        to.anneal(PROBLEM, **options)


def test_a_misspelt_option_or_a_bare_array_is_an_error():
    with pytest.raises(TypeError, match="secnds"):
        to.anneal(PROBLEM, secnds=1)
    with pytest.raises(to.InputError, match="expected a problem"):
        to.anneal(PROBLEM.points)


def test_the_reported_seed_repeats_the_run():
    first = to.anneal(PROBLEM, steps=2000, chains=2)
    assert to.anneal(PROBLEM, steps=2000, chains=2, seed=first.seed).solutions.equal(
        first.solutions
    )
    assert not to.anneal(PROBLEM, steps=2000, chains=2).solutions.equal(first.solutions)


def test_a_callback_sees_the_run_and_may_stop_it_or_raise():
    seen = []
    result = to.anneal(PROBLEM, seconds=60, callback=lambda now: seen.append(now) or len(seen) == 3)
    assert result.stop_reason == "callback"
    assert seen == result.history.records[-3:]
    assert to.anneal(PROBLEM, seconds=60, callback=lambda now: np.True_).stop_reason == "callback"
    with pytest.raises(ZeroDivisionError):
        to.anneal(PROBLEM, seconds=60, callback=lambda now: 1 / 0)


def test_ctrl_c_returns_the_best_so_far():
    def press(now):
        if not pressed:
            pressed.append(os.kill(os.getpid(), signal.SIGINT))

    pressed = []
    result = to.anneal(PROBLEM, seconds=60, callback=press)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert result.stop_reason == "interrupted"
    assert result.value == PROBLEM.evaluate(result.solution)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_threads_may_run_at_once_and_global_state_is_untouched(dtype):
    def run(seed):
        return to.anneal(to.TSP.random(90, 1, closed=False), steps=5000, chains=6, seed=seed).value

    alone = [run(0), run(1)]
    torch.set_default_dtype(dtype)
    try:
        before = torch.get_rng_state().tolist(), torch.get_num_threads()
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(run, [0, 1])) == alone
        assert (torch.get_rng_state().tolist(), torch.get_num_threads()) == before
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_result_describes_itself():
    result = to.anneal(PROBLEM, steps=3000, chains=5, seed=4, strategy="independent")
    assert "tour length" in repr(result)
    assert "too few to anneal" in repr(result)
    assert result.history.best[-1] == pytest.approx(result.value)
    assert list(result.history.table()["steps"]) == list(result.history.steps)
    values = [value for _, value in result.best_distinct(9)]
    assert values == pytest.approx(sorted(result.values.tolist()))


@pytest.mark.parametrize("chains", [1, 64])
@pytest.mark.parametrize(
    "problem",
    [
        to.QUBO(np.random.default_rng(3).integers(-9, 10, (12, 12))),
        to.MaxCut(np.triu(np.random.default_rng(1).random((11, 11)), 1)),
        to.QAP(*np.random.default_rng(0).integers(0, 9, (2, 6, 6))),
        to.TSP.random(6, 2),
    ],
)
def test_the_best_distinct_solutions_are_the_lowest_of_all(problem, chains):
    values = {tuple(problem.canonical(s).tolist()): s for s in problem.all_solutions()}
    lowest = sorted(map(problem.evaluate, values.values()), reverse=problem.maximize)[:7]
    result = to.anneal(problem, steps=5000, chains=chains, seed=0)
    assert [value for _, value in result.best_distinct(7)] == pytest.approx(lowest)


def test_a_budget_in_evaluations_is_shared_among_the_chains():
    result = to.anneal(PROBLEM, evaluations=1000, chains=8, strategy="independent")
    assert (result.stop_reason, result.steps, result.evaluations) == ("evaluations", 125, 1000)


def test_auto_runs_again_on_the_cpu_when_a_kernel_proves_faulty(monkeypatch, capsys):
    def fail_once(*_):
        monkeypatch.undo()
        raise KernelError("the crossover disagrees")

    monkeypatch.setattr(FusedStepper, "advance", fail_once)
    assert to.anneal(PROBLEM, steps=100, chains=2).steps == 100
    assert "running on the CPU: the crossover disagrees" in capsys.readouterr().err
    monkeypatch.setattr(FusedStepper, "advance", fail_once)
    with pytest.raises(KernelError):
        to.anneal(PROBLEM, steps=100, chains=2, device="cpu")


def test_a_result_can_go_to_another_process():
    result = to.anneal(PROBLEM, steps=300, chains=3, engine="tensor")
    assert pickle.loads(pickle.dumps(result)).solutions.equal(result.solutions)


def test_annealing_imports_no_heavy_library():
    program = (
        "import sys, torchopt as to; to.anneal(to.TSP.random(20, 0), steps=99);"
        "print(*{'botorch', 'gpytorch', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


def test_a_run_with_too_few_moves_says_what_it_needs():
    problem = to.QUBO(torch.randn(50, 50, generator=torch.Generator().manual_seed(0)))
    short, enough = (to.anneal(problem, steps=steps, seed=0) for steps in (60, 600))
    assert "only 60 proposals, too few to anneal this problem; it needs 5,000" in repr(short)
    assert not enough.advice
