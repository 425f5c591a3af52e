"""Compare the generated code with PyTorch. It is plain Python too, so nothing is compiled."""

import pytest
import torch

from tests.compiler.expressions import (
    IDIOMS,
    LABELS,
    MATRIX,
    SITES,
    A,
    B,
    integers,
    random_arithmetic,
    random_energy,
)
from tests.compiler.following import KINDS, LONG, SHORT, Follower
from torchopt.compiler.errors import NotCompilableError


def follower(*functions, **options):
    return Follower(functions, SITES, range(LABELS), **options)


def varied(number):
    """Return options that take every kind of move, and both devices' code, in turn."""
    return {"kinds": list(KINDS.values())[number % 4], "lanes": 32 if number % 3 == 0 else 1}


@pytest.mark.parametrize("seed", range(60))
def test_a_random_energy_changes_as_it_does_in_pytorch(seed):
    follower(random_energy(seed), **varied(seed // 2)).follow()


@pytest.mark.parametrize("seed", range(92))
def test_random_arithmetic_in_any_dtypes_gives_pytorchs_values(seed):
    follower(random_arithmetic(seed), **varied(seed)).follow(4)


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_changes_as_it_does_in_pytorch(name):
    follower(IDIOMS[name], **varied(list(IDIOMS).index(name))).follow()


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_is_followed_as_a_constraint(name):
    follower(IDIOMS["pairs"], IDIOMS[name], **varied(list(IDIOMS).index(name) + 2)).follow()


def test_a_long_sort_that_each_move_upsets_is_followed():
    weights, mixing = torch.arange(90.0).sqrt(), integers(9, SITES, 90) - 4
    follower(lambda x: (x @ mixing).argsort(dim=1, stable=True).float() @ weights).follow()


@pytest.mark.parametrize("kinds", KINDS.values(), ids=KINDS)
def test_each_entry_of_a_constraint_counts_its_own_factor(kinds):
    constraints = (
        lambda x: x[:, A] == x[:, (A + 1 + B % 5) % SITES],
        lambda x: x.double() @ MATRIX - 5,
    )
    follower(IDIOMS["costs by site"], *constraints, kinds=kinds).follow(24)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_a_quadratic_form_of_spins_needs_only_a_table_of_two_labels(dtype):
    energy = IDIOMS["a quadratic form"]
    compiled = Follower([energy], SITES, (-1, 1), SHORT, dtype=dtype, spacing=2).follow().compiled
    assert (compiled.table, compiled.cells) == (2 * SITES, SITES + 1)


def test_real_entries_are_followed():
    def energy(x):
        return (x.view(-1, 4, 6) * MATRIX[4:8, :6]).sum(2).square().sum(1)

    Follower([energy], SITES, (MATRIX[0] / 3).tolist(), LONG, dtype=torch.float64).follow()


def test_new_data_and_edited_numbers_need_no_new_code():
    def program(sites, labels, edges, penalty):
        (a, b), weights = integers(sites, 2, edges), integers(5, edges)

        def energy(x):
            return (weights * (x[:, a] == x[:, b])).sum(1) + penalty * (x.sum(1) - sites).relu()

        return type(Follower([energy], sites, range(labels), KINDS["one site"]).compiled.program)

    assert program(60, 3, 150, 7) is program(300, 9, 400, 1) is program(80, 2, 900, 5.5)


def test_memory_grows_only_with_the_terms():
    def size(sites):
        a, b = integers(sites, 2, 3 * sites)
        ring = torch.sparse_coo_tensor(
            torch.stack([a, b]), torch.ones(3 * sites), (sites, sites), check_invariants=True
        )

        def energy(x):
            return (x.sum(1) - 5) ** 2 + ((ring @ x.T.float()).T * x).sum(1)

        compiled = Follower([energy], sites, (0, 1), SHORT).compiled
        return compiled.cells + len(compiled.program.ints)

    assert size(3000) < 11 * size(300)


def test_too_many_terms_are_refused_before_they_are_listed(monkeypatch):
    monkeypatch.setattr("torchopt.compiler.graph.MOST_ENTRIES", 1000)
    with pytest.raises(NotCompilableError, match=r"too many terms: 576 at test_differences.py"):
        follower(lambda x: (x[:, :, None] == x[:, None]).sum((1, 2)))


def test_a_dense_network_is_not_compiled():
    sizes = (SITES, 128), (128, 128), (128, 1)
    network = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))
    with pytest.raises(NotCompilableError, match="changes a whole matrix product"):
        follower(lambda x: network(x.float()))


def test_a_wide_convolution_is_not_compiled():
    layer = torch.nn.Conv1d(12, 100, 2)
    with pytest.raises(NotCompilableError, match="convolution, transposed or of over 1,000"):
        follower(lambda x: layer(x.float().view(-1, 12, 2)).sum((1, 2)))


def branches(x):
    if x.sum() > 3:
        return x.sum(1)
    return -x.sum(1)


def catches(x):
    try:
        return x.sum(1) + x[0, 0].item()
    except Exception:
        return x.sum(1)


@pytest.mark.parametrize(
    ("energy", "reason", "line"),
    [
        (lambda x: x.mode(1).values, "it uses mode", 0),
        (lambda x: x.gcd(x.flip(1)).sum(1), "it uses gcd", 0),
        (lambda x: x.cummax(1).indices[:, 9], "it uses the second result of cummax", 0),
        (
            lambda x: torch.tensor(x.numpy().sum(1)),
            r"it passes a value to Python or NumPy \(numpy\)",
            0,
        ),
        (lambda x: x.sum(1) + torch.rand(len(x)), r"it draws random numbers \(rand\)", 0),
        (lambda x: x.sum(1) + x[x > 1].sum(), "it uses indexing by a mask", 0),
        (branches, "it passes a value to an `if`", 1),
        (catches, r"it passes a value to Python or NumPy \(item\)", 2),
    ],
)
def test_what_cannot_be_traced_is_named_with_its_line(energy, reason, line):
    place = f"test_differences.py, line {energy.__code__.co_firstlineno + line}"
    with pytest.raises(NotCompilableError, match=f"^{reason} at {place}$"):
        follower(energy)
