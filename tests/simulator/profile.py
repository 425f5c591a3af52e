"""The profile predicts each kernel's cost on a card, by replaying one warp in lock step.

While the profile is on, a launch traces its first row on a copy, and the CPU does the real work.
So a problem of full size can be profiled. The counts are those of the PTX and not of the machine
code, and the cycles rest on assumed latencies.
"""

import ctypes
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from unittest import mock

import numpy as np
import torch

from tests.simulator import driver, flow
from torchopt.kernels import cpu, cuda
from torchopt.kernels.jobs import map_tensors

MOST_BLOCKS = 1 << 17  # as in lockstep.c
TRAFFIC = "loads", "loaded_sectors", "missed_loads", "stores", "stored_sectors"
L1_CYCLES, CYCLES_A_SECTOR, L2_CYCLES = 33, 2, 240  # of a load from global memory
HEADINGS = "per", "instructions", "live lanes", "loads", "stores", "sectors", "missed", "cycles"


@dataclass
class Profile:
    """These are one kernel's totals, over its traced launches."""

    launches: int = 0
    unit: str = "row"
    counts: Counter = field(default_factory=Counter)

    @property
    def live_lanes(self):
        """Return how many of the 32 lanes take part in an instruction, on average."""
        return self.counts["lane_instructions"] / self.counts["instructions"]

    def per_unit(self, count):
        """Return one of the counts for a step of a chain, or else for a row."""
        return self.counts[count] / max(self.counts["units"], 1)

    def cells(self):
        sectors = self.per_unit("loaded_sectors") + self.per_unit("stored_sectors")
        return [
            self.unit,
            f"{self.per_unit('instructions'):,.1f}",
            f"{self.live_lanes:.1f}",
            f"{self.per_unit('loads'):,.1f}",
            f"{self.per_unit('stores'):,.1f}",
            f"{sectors:,.1f}",
            f"{self.counts['missed_loads'] / max(self.counts['loads'], 1):.0%}",
            f"{self.per_unit('cycles'):,.0f}",
        ]


@contextmanager
def profiling():
    """Yield a dictionary that gathers a `Profile` for each `Kernel` that is launched."""
    profiles, simulate = defaultdict(Profile), cuda.Kernel.launch

    def launch(kernel, job, rows, count, workers):
        profile = profiles[kernel]
        profile.launches += 1
        if profile.launches.bit_count() == 1:  # ever fewer, so that a long run stays quick
            _trace(simulate, kernel, job, rows, profile)
        with torch._C.DisableTorchFunction():
            cpu.launch(kernel.task, job, rows, count, 1, False)

    # The check against the CPU would now compare the CPU with itself.
    with (
        mock.patch.object(cuda.Kernel, "launch", launch),
        mock.patch.object(cuda.Kernel, "_compare", return_value=None),
        mock.patch.object(cuda.verdicts, "remember"),
        mock.patch.object(cuda, "kernels", {}),
    ):
        yield profiles


def table(profiles):
    """Return the profiles as lines of text, under their headings."""
    rows = [("kernel", HEADINGS), *((k.name, profile.cells()) for k, profile in profiles.items())]
    return [f"{name:<20}" + "".join(f"{cell:>14}" for cell in cells) for name, cells in rows]


def _trace(simulate, kernel, job, rows, profile):
    module, library, joins = _traced(kernel.compiled.result.metadata["ptx"])
    visits, lane_visits = _shared("warp_visits"), _shared("lane_visits")
    traffic = _shared("traffic", size=len(TRAFFIC))
    visits[:] = lane_visits[:] = traffic[:] = 0
    _shared("post_dominator", ctypes.c_int)[:] = joins
    copies = map_tensors(partial(cuda._twin, device=rows.device), (job, rows))
    count, is_tracing = min(kernel.rows_per_warp, len(rows)), _shared("is_tracing", ctypes.c_int, 1)
    try:
        is_tracing[0] = True
        with mock.patch.object(driver, "translated", return_value=library):
            simulate(kernel, *copies, count, count)
    finally:
        is_tracing[0] = False

    counts = Counter(dict(zip(TRAFFIC, traffic.tolist(), strict=True)))
    latency = _load_latency(counts)
    for number in np.flatnonzero(visits):
        block, times = module.blocks[number], int(visits[number])
        counts["instructions"] += times * flow.instruction_count(block)
        counts["lane_instructions"] += int(lane_visits[number]) * flow.instruction_count(block)
        counts["cycles"] += times * flow.cycles(block, latency)
    if hasattr(settings := getattr(job, "settings", job), "first_step"):
        profile.unit, counts["units"] = "step", settings.last_step - settings.first_step
    else:
        counts["units"] = count
    profile.counts += counts


def _load_latency(counts):
    loads = max(counts["loads"], 1)
    further_sectors = max(counts["loaded_sectors"] / loads - 1, 0)
    return (
        L1_CYCLES + CYCLES_A_SECTOR * further_sectors + L2_CYCLES * counts["missed_loads"] / loads
    )


@cache
def _traced(code):
    module = flow.TracedModule()
    library, joins = driver.translated(code, module), np.full(MOST_BLOCKS, -1)
    for block, after in module.post_dominators().items():
        joins[block] = after
    return module, library, joins


def _shared(name, kind=ctypes.c_uint64, size=MOST_BLOCKS):
    """Return a variable of lockstep.c as an array."""
    return np.ctypeslib.as_array((kind * size).in_dll(driver.driver(), name))
