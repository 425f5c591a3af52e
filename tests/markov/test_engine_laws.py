"""The engines against the exact law: many chains from one state, after a few steps."""

from dataclasses import dataclass

import pytest
import torch

import torchopt as to
from tests.markov.chains import sampling_tolerance
from tests.markov.problems import SMALL
from torchopt.annealing.schedules import Constant, Geometric, Logarithmic
from torchopt.annealing.strategies import Independent
from torchopt.markov import Landscape, total_variation

CHAINS, STEPS = 40_000, 8
ENGINES = [
    pytest.param("fused", marks=pytest.mark.real_gpu("too many steps to simulate")),
    "tensor",
]


@dataclass
class Watched(Independent):
    """Reports where the chains end, since a result holds only the best that each has seen."""

    def details(self, run):
        return {"final": run.model.decode(run.population.states)}


def excess(landscape, schedule, engine, device, problem=None, schedule_run=None):
    """The distance from the engine's empirical law to the exact one, in tolerances."""
    start = int(landscape.energies.argmax())
    result = to.anneal(
        problem or landscape.problem,
        steps=STEPS,
        chains=CHAINS,
        schedule=schedule_run or schedule,
        strategy=Watched(exact=True),
        initial=landscape.solutions[start],
        engine=engine,
        device=device,
        seed=0,
    )
    exact = landscape.annealing_law(schedule, STEPS, start).law
    found = landscape.empirical_law(result.details["final"])
    return total_variation(found, exact) / sampling_tolerance(exact, CHAINS)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", SMALL)
def test_chains_follow_the_exact_law_at_one_temperature_and_under_cooling(name, engine, device):
    build, T = SMALL[name]
    landscape = Landscape(build())
    for schedule in (Constant(T), Geometric(4 * T, T / 4), Logarithmic(T)):
        assert excess(landscape, schedule, engine, device) < 1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_sampler_that_accepts_too_readily_fails(engine, device):
    build, T = SMALL["tour"]
    assert excess(Landscape(build()), T, engine, device, schedule_run=1.3 * T) > 1


def test_a_sampler_with_a_lopsided_proposal_fails_where_a_fair_one_passes(device):
    build, T = SMALL["tour"]
    landscape = Landscape(build())
    points = torch.tensor(landscape.problem.points, device=device)

    def length(tours):
        return (points[tours] - points[tours.roll(1, 1)]).norm(dim=-1).sum(1)

    def favouring_city_0(tours, generator):
        first, second = (to.proposals.Reversal()(tours, generator) for _ in range(2))
        return first.where(first[:, :1] < second[:, :1], second)

    fair, lopsided = (
        to.Energy(length, propose, to.proposals.random_permutations(5))
        for propose in (to.proposals.Reversal(), favouring_city_0)
    )
    assert excess(landscape, T, "tensor", device, fair) < 1
    assert excess(landscape, T, "tensor", device, lopsided) > 1
