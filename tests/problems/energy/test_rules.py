import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import torchopt as to

NUMBERS = np.arange(1, 17) ** 2
RUN = {"steps": 20_000, "chains": 4, "seed": 0, "device": "cpu"}


def total(signs, numbers):
    result = 0
    for k in range(len(signs)):
        result += signs[k] * numbers[k]
    return result


def imbalance(signs, numbers):
    return abs(total(signs, numbers))


def difference(signs, i, numbers):
    now = total(signs, numbers)
    return abs(now - 2 * signs[i] * numbers[i]) - abs(now)


def flip(signs, i, numbers):
    signs[i] = -signs[i]


def partition(numbers=NUMBERS, **changed):
    start = to.proposals.random_spins(len(numbers))
    parts = {"energy": imbalance, "difference": difference, "apply": flip, "moves": len(numbers)}
    return to.Rules(initial=start, args=(numbers,), **parts | changed)


@pytest.mark.parametrize("engine", ["fused", "tensor"])
def test_a_perfect_partition_is_found(engine):
    result = to.anneal(partition(), engine=engine, target=0, **RUN)
    assert (result.engine, result.value, result.solution.numpy() @ NUMBERS) == (engine, 0, 0)


def test_samples_follow_the_gibbs_law():
    problem = partition(np.array([1, 2, 4]))
    landscape = to.markov.Landscape(problem, torch.cartesian_prod(*[torch.tensor([-1, 1])] * 3))
    samples = to.sample(problem, 4.0, 2, chains=2000, thin=100, seed=0, device="cpu")
    counts = 4000 * landscape.empirical_law(samples)
    assert chisquare(counts, 4000 * landscape.gibbs(4.0)).pvalue > 1e-3


@pytest.mark.parametrize("moves", [3, (3, 10**6)])
def test_a_move_without_an_equal_way_back_is_refused_before_sampling(moves):
    def turn(dials, i, *_):
        dials[i] = (dials[i] + 1) % 3

    start = to.proposals.random_categories(3, 3)
    problem = to.Rules(lambda dials: 0, lambda *_: 0, turn, start, moves=moves)
    with pytest.raises(to.InputError, match="as likely as its reverse, but for the move"):
        to.sample(problem, 1.0, 10, seed=0, device="cpu")


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_run():
    options = RUN | {"steps": 500, "chains": 40}
    found = to.anneal(partition(), **options | {"device": "cuda"})
    assert found.solutions.equal(to.anneal(partition(), **options).solutions)


def mistyped(signs, i, numbers):
    return 2 * sings[i]  # noqa: F821


def in_words(signs, i, numbers):
    return difference(signs, i, numbers) + float(f"{0:.1f}")


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"difference": lambda *given: -difference(*given)}, r"difference gave .* but apply takes"),
        ({"apply": lambda signs, i, numbers: None}, "but apply takes the energy from"),
        (
            {"moves": 17},
            r"difference failed at test_rules.py, line \d+, on the move \(16,\): Index",
        ),
        ({"moves": (16, 2)}, "takes 3 positional arguments but 4 were given"),
        ({"moves": 0}, "moves must be a whole number"),
        ({"difference": mistyped}, f"line {mistyped.__code__.co_firstlineno + 1}, .* 'sings'"),
        ({"difference": lambda *given: flip(*given) or math.inf}, "difference changed the state"),
        ({"difference": lambda *given: None}, "must give one number, not NoneType"),
        (
            {"difference": in_words},
            f"compile it at test_rules.py, line {in_words.__code__.co_firstlineno + 1}",
        ),
    ],
)
def test_a_fault_is_named_in_a_line(changed, message):
    with pytest.raises(to.InputError, match=message) as caught:
        to.anneal(partition(**changed), **RUN)
    assert "\n" not in str(caught.value)
