"""Energies to compile: random ones, and the idioms that people write."""

import itertools
import math
import random
from contextlib import suppress

import torch
from torch.nn import functional
from torch.nn.functional import one_hot, pad

SITES, LABELS = 24, 4
SOURCE = torch.Generator().manual_seed(0)


def integers(high, *shape, source=SOURCE):
    return torch.randint(high, shape, generator=source)


def random_energy(seed):
    """Return a chain of random operations on `[chains, width]`, which ends in a weighted sum."""
    chance, source = random.Random(seed), torch.Generator().manual_seed(seed)
    is_real = seed % 2

    def constants(*shape):
        values = integers(7, *shape, source=source) - 3
        return values.double() / 4 if is_real else values  # quarters, so that sums are exact

    def step(n):
        """Return one operation on `v`, of width n, and the state `x`."""
        c, m, table = constants(n), chance.choice([3, 10, 20]), constants(LABELS, 5)
        where, sites = integers(n, m, source=source), integers(SITES, n, source=source)
        matrix = constants(n, m) * (integers(3, n, m, source=source) == 0)
        mask, half, some = c > 0, n // 2, min(n, chance.choice([2, 9]))
        reduce = chance.choice([torch.sum, torch.amax, torch.amin, torch.any, torch.all])
        operations = [
            lambda v, x: v * c + x[:, sites],
            lambda v, x: (v - c).abs() - v.relu(),
            lambda v, x: v.clamp(-3, 3) * x[:, sites],
            lambda v, x: v.clamp(-2, 2) ** 2 - v // 2 + v % 3,
            lambda v, x: (v > c) & (x[:, sites] != 1) | ~(v <= 1) ^ mask,
            lambda v, x: torch.where(v == x[:, sites], c, v),
            lambda v, x: torch.where(mask, v, v.roll(1, 1)),
            lambda v, x: torch.maximum(v, v.flip(1)),
            lambda v, x: v[:, where],
            lambda v, x: table[x[:, sites], v.long() % 5],
            lambda v, x: v.gather(1, x[:, :m] % n),
            lambda v, x: torch.cat([v[:, half:], x[:, :3], v[:, :half] * 2], 1),
            lambda v, x: reduce(torch.stack([v, x[:, sites].to(v.dtype)], 2), 2),
            lambda v, x: reduce(v.unfold(1, some, 1), 2),
            lambda v, x: v - reduce(v, 1, keepdim=True).to(v.dtype),
            lambda v, x: (one_hot(x[:, sites], LABELS) * v[..., None]).sum(1),
            lambda v, x: v.new_zeros(len(v), LABELS).scatter_add(1, x[:, sites], v),
            lambda v, x: v @ matrix,
            lambda v, x: (matrix.double().T.to_sparse() @ v.double().T).T,
            lambda v, x: torch.einsum("bi,ij,bj->bj", v, matrix, x[:, :m].to(v.dtype)),
            lambda v, x: v.cumsum(1),
            lambda v, x: torch.cat(v.sort(dim=1, descending=m > 5, stable=True), 1),
            lambda v, x: v * v.argmax(1, keepdim=True),
            lambda v, x: torch.stack([v, -v], 1).cummax(2).values.flatten(1),
            lambda v, x: v + (v[:, :1].expand(-1, 16).double().mean(1, keepdim=True) > 0),
        ]
        operation = chance.choice(operations)
        return lambda v, x: operation(v, x).to(c.dtype)

    steps, example = [], torch.zeros(1, SITES, dtype=torch.int64)
    value = example.to(constants(1).dtype)
    for _ in range(chance.randint(1, 5)):
        steps.append(step(value.shape[1]))
        value = steps[-1](value, example)
    weights = constants(value.shape[1])

    def energy(x):
        v = x.to(weights.dtype)
        for step in steps:
            v = step(v, x)
        return (v * weights).sum(1)

    return energy


A, B = integers(SITES, 2, 90)
W, COSTS = integers(9, 90), integers(9, SITES, LABELS)
MATRIX = (integers(9, SITES, SITES) - 4).double()
POINTS = torch.rand(LABELS, 2, generator=SOURCE, dtype=torch.float64)
ROWS = torch.arange(SITES)


def in_a_loop(x):
    total = 0
    for a, b, weight in zip(A.tolist(), B.tolist(), W.tolist(), strict=True):
        total = total + weight * (x[:, a] == x[:, b])
    return total


def in_place(x):
    finish = torch.zeros(len(x), 3)
    for job in range(8):
        finish[:, 0] += COSTS[job][x[:, job]]
        for machine in (1, 2):
            finish[:, machine] = torch.maximum(finish[:, machine], finish[:, machine - 1])
            finish[:, machine] += x[:, 8 * machine + job]
    x -= 1
    x[:, ::2].abs_()
    return finish[:, -1] + x.sum(1)


def loads(x):
    totals = torch.zeros(len(x), LABELS, dtype=torch.int64)
    totals.scatter_add_(1, x, COSTS[:, 0].expand_as(x))
    return totals.max(1).values


def in_one_hot(x):
    hot = one_hot(x, LABELS).double()
    return torch.einsum("bik,ij,bjk->b", hot, MATRIX, hot) + hot.sum(1).square().sum(1)


def counted(x):
    offsets = LABELS * torch.arange(len(x))[:, None]
    counts = torch.bincount((x + offsets).flatten(), minlength=LABELS * len(x))
    return counts.view(len(x), -1).double().std(1)


def put(x):
    grid = torch.zeros(len(x), 6, LABELS)
    chains = torch.arange(len(x))[:, None]
    grid.index_put_((chains, ROWS % 6, x), torch.tensor(1.0), accumulate=True)
    return (grid - 1).clamp(min=0).sum((1, 2))


def weighed(*parts):
    """Return a sum in which the place of each entry matters."""
    values = torch.cat([part.reshape(len(part), -1).double() for part in parts], 1)
    return values @ torch.arange(1, values.shape[1] + 1).double().sqrt()


def ranks(x):
    grid = COSTS[ROWS, x].view(-1, 4, 6)
    with_nan = (grid / (x.view_as(grid) > 0)).where(grid > 0, math.nan)
    ordered = with_nan.sort(dim=1, descending=True, stable=True)
    middle = with_nan.median(2).values.nan_to_num(-1, -2)
    return weighed(
        ordered.indices, middle, with_nan.argmin(2), grid.topk(2).values, grid.kthvalue(2, 1).values
    )


def reduced_by_label(x):
    base, values = MATRIX[0, :LABELS].expand(len(x), -1), MATRIX[1].expand_as(x)
    kinds = itertools.product(["sum", "mean", "amax", "amin"], [True, False])
    return weighed(
        *(base.scatter_reduce(1, x[:, :5], values, how, include_self=own) for how, own in kinds)
    )


def windows(x):
    image, filters = x.double().view(-1, 2, 3, 4), MATRIX[:4, :6].reshape(4, 1, 2, 3)
    return weighed(
        functional.conv2d(image, filters, MATRIX[5, :4], (2, 1), (1, 2), (1, 2), groups=2).abs(),
        functional.conv1d(image[:, 0], MATRIX[:2, :6].reshape(2, 3, 2)).relu(),
        functional.avg_pool2d(image, 2, padding=1, count_include_pad=False).square(),
        functional.max_pool1d(image[:, 1] - 2, 3, 1, 1),
    )


def as_pytorch_decomposes_them(x):
    v = MATRIX[ROWS, x] / 3
    v.addcmul_(v, v, value=0.1)
    image = pad(v.view(-1, 4, 6), (1, 1), mode="reflect")
    losses = functional.huber_loss(v, v.flip(1), reduction="none")
    return weighed(v.softmax(1), functional.gelu(v), image.rot90(1, (1, 2)), losses, x.xlogy(x + 1))


def unused_values(x):
    x.mode(1), x.cummax(1).indices
    return x.sum(1)


IDIOMS = {
    "pairs": lambda x: (W * (x[:, A] == x[:, B])).sum(1),
    "pairs with constants": lambda x: ((x[:, A] - x[:, B]).abs() < W % 3).sum(1) + (x > 1).sum(1),
    "pairs through a table": lambda x: (W * COSTS[x[:, A], x[:, B]]).sum(1).double().sqrt(),
    "a masked square": lambda x: ((x[:, :, None] == x[:, None]) & (MATRIX > 0)).triu(1).sum((1, 2)),
    "costs by site": lambda x: (
        COSTS[ROWS, x].sum(1) + COSTS.expand(len(x), -1, -1).gather(2, x[..., None]).sum((1, 2))
    ),
    "a quadratic form": lambda x: ((x.double() @ MATRIX + MATRIX[0]) * x).sum(1) / 2,
    "a linear layer": lambda x: (
        torch.nn.functional.linear(x.double(), MATRIX, MATRIX[1]).tanh().mean(1)
    ),
    "a vector product": lambda x: (x.double() @ MATRIX[0] - 3) ** 2,
    "clauses": lambda x: (~(x[:, A.view(30, 3)] == W.view(30, 3) % 2).any(2)).sum(1),
    "a grid": lambda x: sum(
        (x.view(-1, 4, 6) * x.view(-1, 4, 6).roll(1, d)).sum((1, 2)) for d in (1, 2)
    ),
    "running totals": lambda x: (x.view(-1, 2, 12).cumsum(2) - 9).abs().amax((1, 2)),
    "padding": lambda x: pad(x, (1, 2), value=2).diff(dim=1).abs().sum(1),
    "distances": lambda x: (
        torch.cdist(POINTS[x], POINTS[x]).sum((1, 2)) + POINTS[x].norm(dim=2).amin(1)
    ),
    "labels in use": lambda x: torch.zeros(len(x), LABELS).scatter(1, x[:, :5], 1.0).sum(1),
    "the state by itself": lambda x: (
        x.gather(1, x * 5 + 1).sum(1) + x[torch.arange(len(x)), x[:, 0]]
    ),
    "an infinite term": lambda x: (
        torch.where(x[:, :9] == 3, math.inf, x[:, :9].double()).sum(1).clamp(max=99)
    ),
    "a masked minimum": lambda x: (
        (x[:, :, None] - x[:, None])
        .double()
        .add(MATRIX)
        .abs()
        .masked_fill(MATRIX < 2, math.inf)
        .amin((1, 2))
    ),
    "logarithms": lambda x: -(x + 0.5).double().log().logsumexp(1) + x.double().var(1),
    "a product": lambda x: (x.view(-1, 8, 3) - 1).prod(2).sum(1),
    "rounding": lambda x: (
        (x / 2 - 1).round().sum(1) + (x * 0.7).floor().sum(1) - (x / -2).long().sum(1)
    ),
    "long products": lambda x: weighed(
        (MATRIX[ROWS, x] / 3 + 0.5).prod(1), (x - 1).view(-1, 4, 6).cumprod(2)
    ),
    "tariffs": lambda x: weighed(torch.searchsorted(ROWS[:5] * 2, COSTS[ROWS, x], side="right")),
    "a constant": lambda x: torch.full((len(x),), 7.0),
    **{
        f.__name__: f for f in (in_a_loop, in_place, loads, in_one_hot, counted, put, unused_values)
    },
    **{f.__name__: f for f in (ranks, reduced_by_label, windows, as_pytorch_decomposes_them)},
}


DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float32, torch.float64]
# Each of these gives the same bits wherever it is computed, so that any other may follow it.
EXACT_UNARY = "neg abs sign relu floor ceil round trunc square logical_not bitwise_not isnan isinf"
EXACT_BINARY = (
    "add sub mul div floor_divide remainder fmod maximum minimum eq ne lt le gt ge logical_and "
    "logical_or logical_xor bitwise_and bitwise_or bitwise_xor"
)
INEXACT = (
    "exp expm1 exp2 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh "
    "sigmoid erf erfc lgamma reciprocal"
)


def random_arithmetic(seed):
    """Return a chain of random elementwise operations on operands of random dtypes."""
    chance, source = random.Random(seed), torch.Generator().manual_seed(seed)

    def operand():
        """Return a function of the state that is never 0, so that it can divide."""
        table = (integers(99, LABELS, source=source) + 1) * chance.choice([1, -1])
        dtype, sites = chance.choice(DTYPES), integers(SITES, SITES, source=source)
        table = (table / 10 if dtype.is_floating_point else table).to(dtype)
        number = table[0].item()
        return chance.choice(
            [lambda x: table[x[:, sites]], lambda x: table[sites % 4], lambda x: number]
        )

    def step():
        other, dtype = operand(), chance.choice(DTYPES[-3:])
        unary, binary = (
            getattr(torch, chance.choice(s.split())) for s in (EXACT_UNARY, EXACT_BINARY)
        )
        return chance.choice(
            [
                lambda v, x: unary(v),
                lambda v, x: v.to(dtype),
                *[lambda v, x: binary(v, other(x))] * 3,
            ]
        )

    first = (integers(200, LABELS, source=source) - 100).to(chance.choice(DTYPES))
    steps, example = [], integers(LABELS, 1, SITES, source=source)
    value = first[example]
    while len(steps) < 4:
        with suppress(RuntimeError, TypeError):  # PyTorch has no such operation for these dtypes
            value = (candidate := step())(value, example)
            steps.append(candidate)
    last = getattr(torch, INEXACT.split()[seed % len(INEXACT.split())])

    def energy(x):
        v = first[x]
        for each in steps:
            v = each(v, x)
        return (v.double() + last(v.double().abs().clamp(0.1, 0.9))).sum(1)

    return energy
