"""The GPU takes narrower numbers and more lanes, and must still make the CPU's tours."""

import pytest

import torchopt as to
from tests.problems.fused_checks import search_of
from tests.problems.tsp.instances import make
from tests.simulator.cubin import resources_of
from tests.simulator.profile import profiling
from torchopt.annealing.budget import Budget

pytestmark = pytest.mark.gpu

LARGE = to.TSP((1e5 * to.TSP.random(1200, 0).points).round(), metric="euc_2d")


def assert_devices_agree(problem, **options):
    cpu, gpu = (to.anneal(problem, seed=0, device=name, **options) for name in ("cpu", "cuda"))
    assert gpu.solutions.equal(cpu.solutions)
    assert gpu.value < gpu.history.best[0]


@pytest.mark.parametrize(("data", "spilled"), [("integer", 0), ("missing roads", 24)])
def test_whole_distances_need_no_float64_and_few_registers(data, spilled):
    problem = make(data, "closed", 50)
    used = resources_of("metropolis", lambda: assert_devices_agree(problem, steps=5000, chains=2))
    assert used.hot_float64 == 0
    assert used.stack_bytes <= spilled
    assert used.registers <= 64


def test_devices_agree_on_an_open_path_on_a_sphere(monkeypatch):
    monkeypatch.setattr("torchopt.problems.tsp.geometry.layout.MOST_TABULATED", 0)
    assert_devices_agree(make("sphere", "start", 50), steps=5000, chains=2)


def test_devices_agree_on_reversals():
    assert_devices_agree(make("float", "closed", 20, moves="reversal"), steps=5000, chains=2)


@pytest.fixture
def card_breeds(monkeypatch):
    """Let the card breed even the smallest population."""
    monkeypatch.setattr("torchopt.problems.tsp.eax.planning.CARD_TOURS_A_CORE", 0)


def test_devices_agree_on_recombination(card_breeds):
    assert_devices_agree(make("integer", "closed", 80), steps=500, chains=4)


@pytest.mark.parametrize(
    ("seconds", "mating", "pays"), [(0.3, 5e-4, True), (0.1, 5e-4, False), (0.3, 5e-3, False)]
)
def test_a_card_breeds_only_if_its_timed_matings_fit_the_budget(monkeypatch, seconds, mating, pays):
    monkeypatch.setattr("torchopt.problems.tsp.eax.crossover.mating_seconds", lambda *_: mating)
    cpu, gpu = (search_of(LARGE, name, Budget(seconds)).crossover for name in ("cpu", "cuda"))
    plans = [one.plan(int(seconds / one.seconds_per_chain), 1) for one in (cpu, gpu)]
    assert (gpu.seconds_per_chain < cpu.seconds_per_chain) == (plans[0] != plans[1]) == pays


@pytest.mark.simulated_gpu
def test_annealing_and_breeding_keep_half_of_the_lanes_live(card_breeds):
    with profiling() as profiles:
        to.anneal(LARGE, steps=20_000, chains=4, seed=0, device="cuda")
    lanes = {kernel.name: profile.live_lanes for kernel, profile in profiles.items()}
    assert {"metropolis", "breed", "count_edges"} <= set(lanes)
    assert min(lanes.values()) >= 16, lanes
