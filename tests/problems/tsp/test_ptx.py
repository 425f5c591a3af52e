import pytest

import torchopt as to
from tests.annealing.fused.cuda_checks import compile_to_ptx, recorded_launches
from tests.problems.tsp.instances import make

pytestmark = pytest.mark.ptx


@pytest.mark.parametrize(
    "problem",
    [
        make("integer", "closed", 50),
        make("asymmetric", "closed", 50),
        make("sphere", "start", 1600),
        make("float", "closed", 50, moves="reversal"),
    ],
    ids=["plane", "table", "constrained space", "reversal"],
)
def test_every_kernel_compiles(problem):
    with recorded_launches() as launches:
        to.anneal(problem, steps=100, chains=4, seed=0)
    launches.pop("_walk")  # these two run on the CPU alone
    launches.pop("measure")
    assert "metropolis" in launches
    for name, launch in launches.items():
        staged = name in ("metropolis", "breed")
        ptx = compile_to_ptx(*launch, hot_rows=staged)
        words = set(ptx.split())
        assert ".entry" in words
        assert (".shared" in words) == staged
        assert not words & {"sqrt.approx.f32", "sqrt.approx.ftz.f32", "ex2.approx.ftz.f32"}
