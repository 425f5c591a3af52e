import gc
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import torchopt as to
from tests.annealing.tensor.examples import advance, open_chains, rastrigin, spin_glass
from torchopt.annealing.budget import Budget
from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search
from torchopt.annealing.steppers.tensor import calibration

PROBLEMS = {
    "energy": spin_glass,
    "continuous": lambda device="cpu": to.Continuous(rastrigin, [(-5, 5)] * 4),
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_the_grouping_of_rounds_into_launches_changes_nothing(kind, device):
    problem = PROBLEMS[kind](device=device)
    (whole, together), (pieces, apart) = (open_chains(problem, 300, device) for _ in range(2))
    accepted = advance(whole, together, 72)
    parts = [advance(pieces, apart, steps, first=first) for first, steps in [(0, 20), (20, 52)]]
    assert 0 < accepted.sum() < 72 * 300
    assert accepted.equal(sum(parts))
    for name in ("states", "energies", "best_states", "best_steps"):
        assert getattr(together, name).equal(getattr(apart, name))
    torch.testing.assert_close(together.energies, whole.model.energies(together.states))


@pytest.mark.parametrize("kind", PROBLEMS)
def test_a_seed_repeats_a_run_from_several_threads_at_once(kind):
    problem = PROBLEMS[kind]()

    def run(seed):
        return to.anneal(problem, steps=20, chains=16, seed=seed, device="cpu").solutions

    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(run, [1, 1, 2])
    assert first.equal(again)
    assert first.equal(run(1))
    assert not first.equal(other)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("strategy", ["independent", "tempering", "population"])
def test_global_state_is_neither_read_nor_changed(kind, strategy):
    def run():
        options = {"steps": 20, "chains": 16, "seed": 0, "device": "cpu", "strategy": strategy}
        return to.anneal(PROBLEMS[kind](), **options).solutions

    state, threads, expected = torch.get_rng_state(), torch.get_num_threads(), run()
    assert torch.get_rng_state().equal(state)
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (threads, True)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.device("meta"):
            found = run()
    finally:
        torch.set_default_dtype(torch.float32)
    assert found.equal(expected)


def test_an_exception_in_a_callback_or_an_energy_reaches_the_caller():
    def refuse(_):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        to.anneal(spin_glass(), steps=50, callback=refuse, device="cpu")
    with pytest.raises(KeyError, match="mine"):
        to.anneal(to.Continuous(refuse, [(0, 1)]), steps=50)


def test_memory_does_not_grow_with_the_steps():
    weights = torch.ones(3, requires_grad=True)  # a recorded graph would grow
    engine, population = open_chains(to.Continuous(lambda x: (x * weights).sum(1), [(0, 1)] * 3))

    def live_bytes(steps, first):
        advance(engine, population, steps, first=first)
        return sum(
            item.nbytes
            for item in gc.get_objects()
            if type(item) is torch.Tensor and item.layout == torch.strided
        )

    gc.collect()
    early = live_bytes(32, 0)
    assert live_bytes(320, 32) <= early
    assert population.energies.grad_fn is None


def test_zero_temperature_only_descends_and_infinity_accepts_every_move():
    engine, population = open_chains(spin_glass())
    before = population.energies.clone()
    advance(engine, population, 8, temperature=0.0)
    assert (population.energies <= before).all()
    assert (population.energies < before).any()
    assert (advance(engine, population, 8, temperature=math.inf, first=8) == 8).all()


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_temperatures_follow_the_unit_of_the_energy(scale):
    glass = spin_glass()
    scaled = to.Energy(lambda s: scale * glass.function(s), glass.propose, glass.initial)
    plain, other = (to.anneal(p, steps=8, seed=0, device="cpu").schedule for p in (glass, scaled))
    assert plain.start > plain.end > 0
    assert (other.start, other.end) == pytest.approx((scale * plain.start, scale * plain.end))


@pytest.mark.parametrize(
    ("fixed", "each", "expected"),
    [(1e-4, 1e-7, range(4096, 10_000)), (1e-4, 1e-5, range(64, 100)), (1e-4, 1e-2, [1])],
)
def test_the_default_chains_fit_the_cost_of_a_step(fixed, each, expected, monkeypatch):
    monkeypatch.setattr(calibration, "_step_seconds", lambda model, _, count: fixed + each * count)
    engine, _ = open_chains(spin_glass())
    engine.model.ample_steps = 5000
    assert calibration.chain_count(engine.model, Budget(seconds=5.0)) in expected


def test_auto_falls_back_to_the_cpu_and_says_so_but_a_named_device_fails(capsys):
    request = Request(torch.device("cuda", 0), Budget(seconds=60), engine="tensor")
    opening = partial(open_search, spin_glass(), request)
    assert opening(may_use_cpu=True).stepper.device.type == "cpu"
    assert "running on the CPU" in capsys.readouterr().err
    with pytest.raises((RuntimeError, AssertionError)):
        opening(may_use_cpu=False)


def test_a_compiled_step_is_one_graph_and_gives_the_same_run(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    problem = to.Continuous(rastrigin, [(-5, 5)] * 3, polish=False)
    options = {"steps": 20, "chains": 32, "seed": 0, "device": "cpu", "strategy": "independent"}
    compiled = to.anneal(problem, compile=True, **options)
    assert compiled.details["compiled"]
    assert compiled.solutions.equal(to.anneal(problem, **options).solutions)


@pytest.mark.gpu
@pytest.mark.real_gpu("it cannot run the code that torch.compile writes")
def test_a_compiled_step_replays_from_a_graph():
    problem = to.Continuous(rastrigin, [(-5, 5)] * 10)
    result = to.anneal(problem, steps=500, seed=0, device="cuda", compile=True)
    assert result.details["compiled"]
    assert result.details["cuda_graphs"]
    assert result.value < 1e-6


@pytest.mark.parametrize(
    "options", [{}, {"closed": False, "start": 2, "end": 5}, {"fixed_edges": [(0, 4)]}]
)
def test_tours_reach_their_optimum(options, device):
    problem = to.TSP.random(7, seed=3, **options)
    shortest = problem.legs(problem.all_solutions()).sum(1).min()
    result = to.anneal(problem, steps=100, chains=64, seed=0, engine="tensor", device=device)
    assert result.engine == "tensor"
    assert result.value == pytest.approx(float(shortest))
    problem.as_solutions(result.solutions)  # every chain kept the ends and the edges


def test_tours_avoid_missing_roads():
    ring = torch.full((6, 6), math.inf)
    order = torch.tensor([0, 3, 1, 5, 2, 4])
    ring[order, order.roll(-1)] = ring[order.roll(-1), order] = 2.0
    ring[0, 1] = ring[1, 0] = 1.0
    problem = to.TSP(distances=ring.fill_diagonal_(0))
    assert to.anneal(problem, steps=50, seed=0, engine="tensor").value == 12
