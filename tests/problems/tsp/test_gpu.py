"""The GPU takes narrower numbers and more lanes, and must still make the CPU's tours."""

import pytest

import torchopt as to
from tests.problems.tsp.instances import make
from tests.simulator.cubin import resources_of

pytestmark = pytest.mark.gpu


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


def test_devices_agree_on_recombination():
    assert_devices_agree(make("integer", "closed", 80), steps=500, chains=4)
