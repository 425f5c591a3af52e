import gc

import pytest
import torch
from scipy import sparse

import torchopt as to

PROBLEMS = {
    "tour": lambda: to.TSP.random(200, 0),
    "cut": lambda: to.MaxCut(sparse.diags([1.0, 1.0], [-1, 1], shape=(500, 500))),
    "assignment": lambda: to.QAP(torch.rand(8, 8), torch.rand(8, 8)),
    "continuous": lambda: to.Continuous(lambda x: x.square().sum(1), [(-1, 2)] * 3),
    "energy": lambda: to.Energy(
        lambda x: x.sum(1), to.proposals.Flip(), to.proposals.random_bits(9)
    ),
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_a_run_frees_its_memory_without_the_cycle_collector(kind):
    to.anneal(PROBLEMS[kind](), seconds=0.1)  # compiling leaves cycles of its own
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        to.anneal(PROBLEMS[kind](), seconds=0.1)
        gc.collect()
        assert not {cls for cls in map(type, gc.garbage) if cls.__module__.startswith("torchopt")}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
