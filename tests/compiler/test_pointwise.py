import numpy as np
import pytest
import torch

from torchopt.compiler.expressions import CELL, cells
from torchopt.compiler.pointwise import POINTWISE
from torchopt.compiler.programs import generated
from torchopt.kernels.launch import launch

ONE_REAL = (
    "exp expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh sigmoid "
    "erf erfc lgamma exp2 reciprocal abs sign floor ceil round trunc isinf"
)
TWO_REALS = "pow hypot atan2 remainder fmod floor_divide div maximum minimum"
TWO_INTEGERS = "remainder floor_divide div bitwise_xor logical_or"


def code(value):
    if value.code == CELL:
        return f"{'' if value.is_real else 'i64'}(row[{value.entries[0]}])"
    return f"({value.code.format(*map(code, value.operands)) if value.operands else value.entries})"


def test_each_function_compiles_to_pytorchs_values(device):
    rows = torch.zeros(4, 64, dtype=torch.float64)
    rows[:, :4] = torch.tensor(
        [[0.5, 0.3, -7, 2], [0.25, -2.5, 7, -2], [0.9, 1.5, 6, 3], [0.1, -0.5, 0, 5]]
    )
    calls = [(name, [0]) for name in ONE_REAL.split()] + [("round", [1]), ("trunc", [1])]
    calls += [(name, [0, 1]) for name in TWO_REALS.split()]
    calls += [(name, [2, 3]) for name in TWO_INTEGERS.split()]
    source, expected = "@rule\ndef compute(job, row, index, worker):\n", rows.clone()
    for place, (name, columns) in enumerate(calls, 4):
        value = POINTWISE[name](*(cells(np.array([k]), k < 2) for k in columns))
        source += f"    row[{place}] = {code(value)}\n".replace("(inf)", "math.inf")
        operands = (rows[:, k] if k < 2 else rows[:, k].long() for k in columns)
        expected[:, place] = getattr(torch, name)(*operands)
    rows = rows.to(device)
    launch(generated(source, "compute"), (0,), rows, serial=True)
    assert rows.cpu().numpy() == pytest.approx(expected.numpy(), rel=1e-6)
