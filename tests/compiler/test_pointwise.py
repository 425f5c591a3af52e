import math

import torch

import torchopt as to
from torchopt.annealing.budget import Budget
from torchopt.annealing.search import Request

ONE_REAL = (
    "exp expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh sigmoid "
    "erf erfc lgamma exp2 reciprocal abs sign floor ceil round trunc isinf"
)
TWO_REALS = "pow hypot atan2 remainder fmod floor_divide div maximum minimum"
TWO_INTEGERS = "remainder floor_divide fmod div bitwise_xor logical_or"
REALS = torch.tensor([[0.5, 0.25, 0.9, 0.1], [0.3, -2.5, 1.5, -0.5]], dtype=torch.float64)
INTEGERS = torch.tensor([[-7, 7, 6, 0], [2, -2, 3, 5]])


def every_function(x):
    (a, b), (m, n) = ([row[x] for row in table] for table in (REALS, INTEGERS))
    values = [getattr(torch, name)(a) for name in ONE_REAL.split()] + [b.round(), b.trunc()]
    values += [getattr(torch, name)(a, b) for name in TWO_REALS.split()]
    values += [getattr(torch, name)(m, n) for name in TWO_INTEGERS.split()]
    values += [b**power for power in (-3, -1, 0, 1, 6, 17)] + [a**-0.5, a**0.5, m**5]
    total = sum(value.double() * math.sqrt(k) for k, value in enumerate(values, 1))
    return total.abs().sum(1)


def test_each_function_compiles_to_pytorchs_values(device):
    problem = to.Energy(
        every_function, to.proposals.Relabel(4), to.proposals.random_categories(1, 4)
    )
    # The stepper compares the two on each of the four values, and refuses to start if they differ.
    request = Request(torch.empty(0, device=device).device, Budget(steps=1), engine="fused")
    stepper = problem.search(request).stepper
    assert stepper.name == "fused"
