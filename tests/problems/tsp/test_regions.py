import pytest
import torch

from tests.problems.fused_checks import search_of
from tests.problems.tsp.instances import make, model_of
from torchopt.annealing.budget import Budget
from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan
from torchopt.problems.tsp import regions


@pytest.fixture(autouse=True)
def small_regions(monkeypatch):
    monkeypatch.setattr(regions, "REGION", 32)
    monkeypatch.setattr(regions, "EPOCH_SWEEPS", 2)


def annealed(problem, launches, device="cpu"):
    """Return two chains after launches of these numbers of rounds, and the moves they accepted."""
    model = model_of(problem, device)
    states, stepper = model.starts(range(2), 0), regions.RegionStepper(model)
    chains, step = Population.of(states, model.energies(states)), 0
    accepted = torch.zeros_like(chains.best_steps)
    for rounds in launches:
        plan = Plan.at(model.cold, 701 * rounds, 701)
        accepted += stepper.advance(chains, plan, 0, step, -torch.inf)
        step += plan.steps
    return chains, accepted.tolist()


@pytest.mark.parametrize(
    ("data", "shape"), [("matrix", "fixed edges"), ("asymmetric", "both ends"), ("space", "open")]
)
def test_regions_shorten_a_tour_and_keep_it_valid_however_launches_fall(data, shape):
    problem = make(data, shape, 150)
    (first, _), (chains, accepted) = annealed(problem, []), annealed(problem, [40])
    tours, positions = chains.states.long().chunk(2, 1)
    assert tours.argsort(1).equal(positions)
    solutions = problem.as_solutions(model_of(problem).decode(chains.states))
    torch.testing.assert_close(problem.search_legs(solutions).sum(1), chains.energies)
    assert chains.best_energies.sum() < first.energies.sum()

    again, accepted_again = annealed(problem, [1, 2, 30, 7])
    assert (again.states.equal(chains.states), accepted_again) == (True, accepted)
    assert again.best_states.equal(chains.best_states)


@pytest.mark.gpu
def test_a_card_anneals_one_large_tour_by_regions_as_the_cpu_would():
    problem = make("matrix", "closed", 260)
    cpu, gpu = (annealed(problem, [4], device)[0] for device in ("cpu", "cuda"))
    assert gpu.states.cpu().equal(cpu.states)

    request = {"device": "cuda", "budget": Budget(seconds=0.1), "chains": 1}
    assert isinstance(search_of(problem, **request).stepper, regions.RegionStepper)
    request["budget"] = Budget(steps=100)
    assert not isinstance(search_of(problem, **request).stepper, regions.RegionStepper)
