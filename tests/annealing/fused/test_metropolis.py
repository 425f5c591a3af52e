import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch

import torchopt as to
from tests.problems.fused_checks import search_of
from tests.simulator.cubin import resources_of
from torchopt.annealing.population import Population
from torchopt.annealing.steppers.base import Plan
from torchopt.annealing.steppers.fused.stepper import FusedStepper
from torchopt.kernels.draws import accepts, keyed_integers
from torchopt.kernels.jobs import map_tensors
from torchopt.kernels.lanes import lane
from torchopt.runtime.devices import CPU
from torchopt.runtime.seeds import derive_seed


def splitmix(key, position):
    z = (key + position * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def plain_chain(problem, model, state, seed, chain, first_step, temperatures):
    """Yield the state after each step. Changes of energy are recomputed, not predicted."""
    moves, key = map_tensors(torch.Tensor.numpy, model.moves), splitmix(derive_seed(seed), chain)

    def length(state):
        return problem.evaluate(model.decode(torch.from_numpy(state)[None]))

    for step, temperature in enumerate(temperatures, first_step):
        bits = splitmix(key, step)
        if model.in_order:
            site, variant = step % model.sites, bits % 2**40 * model.variants >> 40
        else:
            site, variant = divmod(
                bits % 2**40 * model.sites * model.variants >> 40, model.variants
            )
        delta, move = moves.propose(state, site, variant)
        if delta < math.inf:
            moves.apply(moved := state.copy(), move)
            rise = max(length(moved) - length(state), 0)
            if ((bits >> 40) + 0.5) / 2**24 < math.exp(-rise / temperature):
                state = moved
        yield state


def cities(size, **options):
    return to.TSP(
        np.random.default_rng(size).integers(0, 999, (size, 2)), metric="euc_2d", **options
    )


@pytest.mark.parametrize("moves", ["neighbours", "reversal"])
def test_the_fused_chain_is_the_plain_one_step_for_step(moves):
    problem, chain, first_step = cities(20, moves=moves), 7, 2**40
    model = search_of(problem).stepper.model
    states = model.starts(range(1), 0)
    population = Population.of(states, model.energies(states), first=chain)
    temperatures = np.geomspace(500, 20, 400)
    plain = plain_chain(
        problem, model, states[0].numpy().copy(), 3, chain, first_step, temperatures
    )
    accepted = 0
    for step, expected in enumerate(plain):
        plan = Plan(1, 1, torch.from_numpy(temperatures[step : step + 1, None]))
        accepted += FusedStepper(model, CPU).advance(
            population, plan, 3, first_step + step, -math.inf
        )
        assert population.states[0].tolist() == expected.tolist()
    assert 30 < accepted < 370
    assert population.energies == model.energies(population.states)


class Walk(NamedTuple):
    """A state is a position on a line, and a step to either side costs its entry of `costs`."""

    costs: torch.Tensor

    def propose(self, state, site, variant):
        return self.costs[site], (site,)

    def apply(self, state, move):
        if lane() == 0:
            state[0] += 1 - 2 * move[0]


def walked(costs, temperature, device, steps=3000):
    """Each chain's position, energy and accepted moves."""
    model = SimpleNamespace(moves=Walk(costs.to(device)), sites=2, variants=1, sweep=1)
    model.in_order = model.in_runs = False
    states = torch.zeros(3, 1, dtype=torch.int64, device=device)
    population = Population.of(states, states[:, 0].double())
    plan = Plan(steps, 1000, torch.full((steps // 1000, 1), temperature, dtype=torch.float64))
    accepted = FusedStepper(model, states.device).advance(population, plan, 0, 0, -math.inf)
    return states[:, 0].tolist(), population.energies.tolist(), accepted.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_narrow_differences_make_the_same_chain_and_add_up_exactly(dtype, device):
    cost = 2**24 - 1
    costs = torch.tensor([cost, -cost])
    positions, energies, accepted = found = walked(costs.to(dtype), float(cost), device)
    assert found == walked(costs.double(), float(cost), "cpu")
    assert energies == [position * cost for position in positions]
    assert all(1900 < count < 2200 for count in accepted)  # (1 + 1 / e) / 2 of the steps


@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_float64_differences_may_be_beyond_the_range_of_float32(scale):
    costs = torch.tensor([1.0, -1.0], dtype=torch.float64)
    assert walked(costs * scale, scale, "cpu")[0] == walked(costs, 1.0, "cpu")[0]


def test_at_zero_temperature_a_free_move_is_made_and_at_infinity_a_forbidden_one_is_not():
    for costs, temperature in ([0.0, 1e-30], 0.0), ([1e30, math.inf], math.inf):
        positions, _, accepted = walked(torch.tensor(costs), temperature, "cpu")
        assert positions == accepted
        assert min(accepted) > 1400


def test_a_round_too_long_to_count_is_made_in_parts(monkeypatch):
    whole = walked(torch.tensor([1.0, -1.0]), 1.0, "cpu")
    monkeypatch.setattr("torchopt.annealing.steppers.fused.stepper.MOST_ROUND_STEPS", 300)
    assert walked(torch.tensor([1.0, -1.0]), 1.0, "cpu") == whole


@pytest.mark.gpu
def test_the_loop_adds_no_float64_to_a_model_that_has_none():
    single = resources_of("metropolis", lambda: walked(torch.ones(2), 1.0, "cuda"))
    double = resources_of("metropolis", lambda: walked(torch.ones(2).double(), 1.0, "cuda"))
    assert single.hot_float64 == 0 < double.hot_float64


@pytest.mark.parametrize("rise", [1e-4, 0.1, 1.0, 3.0, 9.0, 15.0])
def test_a_move_is_accepted_with_the_metropolis_probability(rise):
    low, high = 0, 2**24  # the first uniform that is refused
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if accepts(rise, np.uint64(middle << 40)) else (low, middle)
    assert low == pytest.approx(math.exp(-rise) * 2**24, rel=4e-6, abs=3)


@pytest.mark.filterwarnings("ignore:overflow")
def test_forbidden_moves_are_refused_and_descents_accepted():
    luckiest, unluckiest = np.uint64(0), np.uint64(2**64 - 1)
    assert not any(accepts(rise, luckiest) for rise in (math.inf, math.nan, 1e300, 18.0))
    assert all(accepts(rise, unluckiest) for rise in (0.0, -1e-9, -1e300, -math.inf))


def test_keyed_draws_depend_on_the_chain_alone():
    assert keyed_integers(5, range(3, 6), 4).equal(keyed_integers(5, range(9), 4)[3:6])
    assert keyed_integers(5, range(9), 4).unique().numel() == 36


@pytest.mark.parametrize("strategy", ["independent", "batch", "recombination", "tempering"])
@pytest.mark.parametrize("problem", [cities(150), to.TSP.random(150, 0)], ids=["int", "float"])
def test_the_result_does_not_depend_on_the_threads(problem, strategy, threads):
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(to.anneal(problem, steps=5000, chains=8, seed=2, strategy=strategy))
    assert all(result.solutions.equal(results[0].solutions) for result in results)
    assert all(result.solution.equal(results[0].solution) for result in results)


def test_the_result_does_not_depend_on_how_rounds_are_launched(monkeypatch):
    def run(**options):
        return to.anneal(
            cities(150), steps=100_003, chains=3, seed=2, strategy="independent", **options
        )

    usual, reached = run(), run(target=run().value * 1.1)
    monkeypatch.setattr("torchopt.annealing.pacing.LAUNCH_SECONDS", 1e-9)
    assert len(run().history) > 10 * len(usual.history)
    assert run().solutions.equal(usual.solutions)
    again = run(target=usual.value * 1.1)
    assert (again.value, again.steps, again.stop_reason) == (reached.value, reached.steps, "target")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "strategy"),
    [
        (cities(300), "independent"),
        (cities(300), "batch"),
        (cities(300), "tempering"),
        (cities(13_000), "independent"),
    ],
    ids=["in order", "batch", "at random", "global memory"],
)
def test_cuda_gives_the_cpu_result(problem, strategy):
    options = {"steps": 10_000, "chains": 4, "seed": 0, "strategy": strategy, "engine": "fused"}
    cpu, gpu = (to.anneal(problem, device=device, **options) for device in ("cpu", "cuda"))
    assert gpu.device.startswith("cuda")
    assert gpu.solutions.equal(cpu.solutions)
