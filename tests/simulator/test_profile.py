"""The profile counts what a kernel with a known pattern of lanes and addresses must cost."""

from typing import NamedTuple

import pytest
import torch

from torchopt.kernels.jit import device_function
from torchopt.kernels.lanes import lane, lanes, sync
from torchopt.kernels.launch import launch

pytestmark = [pytest.mark.gpu, pytest.mark.simulated_gpu]
ENTRIES, STEPS = 256, 10


class Increments(NamedTuple):
    first_step: int
    last_step: int
    busy_lanes: int
    stride: int


@device_function
def increment(job, row, index, worker):
    busy = min(job.busy_lanes, lanes())
    for _ in range(job.first_step, job.last_step):
        for k in range(lane(), ENTRIES if lane() < busy else 0, busy):
            row[k * job.stride] += 1
        sync()


def profile_of(busy_lanes, stride):
    from tests.simulator.profile import profiling

    rows = torch.zeros(3, 8 * ENTRIES, dtype=torch.int32, device="cuda")
    with profiling() as profiles:
        launch(increment, Increments(0, STEPS, busy_lanes, stride), rows)
    assert rows.sum() == 3 * ENTRIES * STEPS
    [profile] = profiles.values()
    return profile


@pytest.mark.parametrize(("stride", "sectors_a_load"), [(1, 4), (8, 32)])
def test_neighbouring_addresses_share_sectors(stride, sectors_a_load):
    profile = profile_of(32, stride)
    assert profile.live_lanes == 32
    assert profile.per_unit("loads") == profile.per_unit("stores") == ENTRIES / 32
    assert profile.per_unit("loaded_sectors") == sectors_a_load * ENTRIES / 32


def test_idle_lanes_are_counted_and_cost_cycles():
    few, full = profile_of(2, 1), profile_of(32, 1)
    assert 2 < few.live_lanes < 4
    assert few.per_unit("loads") == ENTRIES / 2
    assert few.per_unit("cycles") > 3 * full.per_unit("cycles")
