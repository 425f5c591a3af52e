import itertools

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import torchopt as to
from tests.problems.energy.test_moves import kernel_walk
from torchopt.problems import proposals
from torchopt.problems.energy.moves.compiled import CompiledMoves
from torchopt.problems.energy.proposals.base import sites_of

ORDERS = torch.tensor(list(itertools.permutations(range(4))))
BITS = torch.tensor(list(itertools.product([0, 1], repeat=3)))
LABELS = torch.tensor(list(itertools.product(range(3), repeat=2)))


def reversals(state, free=range(4)):
    pairs = (sorted(pair) for pair in itertools.product(free, free))
    return [state[:i] + state[i : j + 1][::-1] + state[j + 1 :] for i, j in pairs]


def swaps(state):
    pairs = itertools.product(range(4), repeat=2)
    return [[state[{i: j, j: i}.get(k, k)] for k in range(4)] for i, j in pairs]


def changes(state, values):
    return [
        [*state[:k], new, *state[k + 1 :]] for k in range(len(state)) for new in values(state[k])
    ]


def shuffles(state):
    return [[state[0], *rest] for rest in itertools.permutations(state[1:])]


def inserts(state):
    rests = [(state[:i] + state[i + 1 :], state[i]) for i in range(len(state))]
    return [[*rest[:j], moved, *rest[j:]] for rest, moved in rests for j in range(len(state))]


def in_columns(state):
    (a, b), (c, d) = state
    return [state, state, [[c, b], [a, d]], [[a, d], [c, b]]]


def uneven(state):
    return 3 * [[a, state[1]] for a in range(2)] + 2 * [[state[0], b] for b in range(3)]


CASES = {
    "insert": (proposals.Insert(), ORDERS, inserts),
    "mix": (
        proposals.Mix(proposals.Swap(), proposals.Insert(), weights=[2, 1]),
        ORDERS,
        lambda s: 2 * swaps(s) + inserts(s),
    ),
    "labels for each entry": (proposals.Relabel([2, 3]), LABELS[:6], uneven),
    **{
        f"{move.__name__} in columns": (move(dim=0), ORDERS.view(-1, 2, 2), in_columns)
        for move in (proposals.Swap, proposals.Insert, proposals.Reversal, proposals.Shuffle)
    },
    "reversal": (proposals.Reversal(), ORDERS, reversals),
    "inner reversal": (proposals.Reversal(range(1, 3)), ORDERS, lambda s: reversals(s, [1, 2])),
    "swap of listed positions": (
        proposals.Swap([0, 3]),
        ORDERS,
        lambda s: [s, [s[3], *s[1:3], s[0]]],
    ),
    "insertion among masked positions": (
        proposals.Insert(torch.tensor([True, True, False, True])),
        ORDERS,
        lambda s: [[a, b, s[2], c] for a, b, c in inserts([s[0], s[1], s[3]])],
    ),
    "swap": (proposals.Swap(), ORDERS, swaps),
    "shuffle": (proposals.Shuffle(range(1, 4)), ORDERS, shuffles),
    "flip": (proposals.Flip(), BITS, lambda s: [s, *changes(s, lambda old: [1 - old])]),
    "spin": (proposals.Flip(True), 2 * BITS - 1, lambda s: [s, *changes(s, lambda old: [-old])]),
    "relabel": (proposals.Relabel(3), LABELS, lambda s: changes(s, lambda old: range(3))),
}


def assert_law(draws, equally_likely):
    found, counts = draws.cpu().unique(dim=0, return_counts=True)
    expected, ways = torch.as_tensor(equally_likely).unique(dim=0, return_counts=True)
    assert found.equal(expected)
    assert chisquare(counts, ways.double() * len(draws) / ways.sum()).pvalue > 1e-4


@pytest.mark.parametrize("kind", CASES)
def test_a_proposal_has_its_stated_law_and_leaves_its_input(kind, device):
    propose, space, moves = CASES[kind]
    source = torch.Generator(device).manual_seed(0)
    for state in space[::5]:
        states = torch.stack([state.to(device)] * 3000)
        assert_law(propose(states, source), moves(state.tolist()))
        assert (states.cpu() == state).all()


@pytest.mark.parametrize("kind", CASES)
def test_a_kernel_draws_a_proposal_with_the_same_law(kind):
    propose, space, moves = CASES[kind]
    state = space[5].numpy()
    table = CompiledMoves(propose.options(sites_of(state.shape), True), propose.bounds(space), True)
    walk = kernel_walk(table, state.ravel(), 600, lambda old, new: False)
    draws = np.array([new.reshape(state.shape) for _, new, _ in walk])
    assert_law(torch.tensor(draws), moves(state.tolist()))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("kind", ["reversal", "swap", "shuffle", "flip"])
def test_any_shape_and_dtype_moves_as_its_flat_form(kind, dtype):
    propose = CASES[kind][0]
    flat = proposals.random_bits(6)(50, torch.Generator().manual_seed(0))
    grid = propose(flat.view(50, 2, 3).to(dtype), torch.Generator().manual_seed(1))
    assert (grid.shape, grid.dtype) == ((50, 2, 3), dtype)
    assert grid.flatten(1).long().equal(propose(flat, torch.Generator().manual_seed(1)))


@pytest.mark.parametrize(
    ("initial", "space"),
    [
        (proposals.random_permutations(4), ORDERS),
        (proposals.random_arrangements([1, 0, 0]), torch.eye(3).long()),
        (proposals.random_arrangements([[0, 2], [1, 2]], 0), [[[0, 2], [1, 2]], [[1, 2], [0, 2]]]),
        (proposals.random_categories(2, [2, 3]), LABELS[:6]),
        (proposals.random_bits(3), BITS),
        (proposals.random_spins(3), 2 * BITS - 1),
        (proposals.random_categories(2, 3), LABELS),
    ],
)
def test_starts_are_uniform(initial, space, device):
    assert_law(initial(3000, torch.Generator(device).manual_seed(0)), space)


@pytest.mark.parametrize(
    ("propose", "initial", "given", "message"),
    [
        (proposals.Flip(), proposals.random_spins(3), None, "bits must be 0 or 1"),
        (proposals.Flip(True), proposals.random_spins(3), [0, 1, 1], "spins must be -1 or 1"),
        (proposals.Relabel(3), proposals.random_categories(3, 3), [0, 1, 3], "from 0 to 2"),
        (proposals.Relabel(3), proposals.random_bits(3, torch.bool), None, "cannot hold 3 labels"),
        (proposals.Swap(), proposals.random_permutations(3), [0, 1, 1], "item 2 is missing"),
        (proposals.Relabel([2, 2]), proposals.random_bits(3), None, "2 numbers of labels, but 3"),
        (proposals.Swap(dim=1), proposals.random_bits(3), None, "dim must be one of a state's 1"),
        (
            proposals.Mix(proposals.Relabel([2, 3]), proposals.Swap()),
            proposals.random_bits(2),
            None,
            "cannot change places",
        ),
        (proposals.Swap(range(5)), proposals.random_permutations(3), None, r"within range\(3\)"),
    ],
)
def test_states_in_the_wrong_alphabet_are_refused(propose, initial, given, message):
    with pytest.raises(to.InputError, match=message):
        to.anneal(to.Energy(lambda x: x.sum(1), propose, initial), steps=1, initial=given)
