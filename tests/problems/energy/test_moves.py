"""The built-in moves, on tensors and as the code that a kernel runs."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.stats import chi2

import torchopt as to
from torchopt.annealing.steppers.tensor import Attempt
from torchopt.compiler import changes
from torchopt.kernels.jobs import map_tensors
from torchopt.problems.energy.moves.batched import BatchedMoves
from torchopt.problems.energy.moves.compiled import CompiledMoves
from torchopt.problems.energy.variables.layout import Layout
from torchopt.variables import Arrangement, Bits, Integers, Labels, Permutation, Reals, Spins

CPU = torch.device("cpu")
POINTS = np.random.default_rng(0).random((40, 2))
SMALL = {
    "bits": Bits((2, 2), fixed={(0, 1): 1}),
    "spins": Spins(3),
    "uneven labels": Labels(3, [2, 3, 2]),
    "labels on a star": Labels(4, 2, edges=[(0, 1), (0, 2), (0, 3)]),
    "close labels": Labels(1, 17, near=POINTS[:17]),
    "integers": Integers(2, [-1, 0], [2, 4]),
    "permutation": Permutation(4),
    "permutation with a fixed entry": Permutation(5, fixed={2: 0}),
    "close values": Permutation(16, fixed={k: k for k in range(4, 16)}, near=POINTS[:16]),
    "columns": Arrangement([[0, 1], [0, 2], [1, 3]], dim=0),
    "named": {"order": Permutation(3), "on": Bits(1)},
}
LARGE = {
    "labels": Labels(
        (5, 6), 40, fixed={(1, 2): 3}, near=POINTS, edges=[(k, k + 1) for k in range(29)]
    ),
    "orders": Permutation((2, 40), fixed={(0, 0): 5, (1, 30): 0}, near=POINTS),
    "routes": Arrangement([0] * 5 + list(range(1, 40)), near=POINTS),
    "mixed": {
        "count": Integers((3, 2), -5, 1000, fixed={(0, 0): 7}),
        "share": Reals(4, [0, 0, -1e6, 0], [1, 1, 1e6, 1e-6]),
        "order": Permutation(40, near=POINTS),
    },
}


def table_of(variables, exact):
    layout = Layout(variables)
    return layout, CompiledMoves(layout.options(exact), layout.bounds(), exact)


def applied(move, state, sites=None, values=None):
    """Return a copy of a flat state after a described move."""
    (kind, a, b, u, v), state = move, state.copy()
    if kind in (changes.ONE, changes.TWO):
        state[a], state[b] = u, v
    elif kind == changes.REVERSAL:
        state[a : b + 1] = state[a : b + 1][::-1]
    elif kind == changes.ROTATION:
        state[a : b + 1] = np.roll(state[a : b + 1], -int(u))
    elif kind == changes.LISTED:
        state[sites[:a]] = values[:a]
    return state


def kernel_walk(table, state, steps, accepts=lambda old, new: True):
    """Run a kernel's code as plain Python, and yield its moves and its state after each step."""
    moves, source = map_tensors(torch.Tensor.numpy, table.for_chains(1)), np.random.default_rng(0)
    sites, values = np.zeros(len(state), int), np.zeros(len(state))
    moves.reset_moves(0, state)
    for step, (first, second) in enumerate(
        source.integers(2**64, size=(steps, 2), dtype=np.uint64)
    ):
        with np.errstate(over="ignore"):
            option = moves.choose_option(0, first)
            move = moves.draw_move(0, option, state, sites, values, step % len(state), second)
        new = applied(move, state, sites, values)
        is_accepted = move[0] != changes.NONE and accepts(state, new)
        if is_accepted:
            state = new
            moves.note_accepted(0, option, move, state)
        moves.tally(0, option, 1, int(is_accepted), float(is_accepted), 1.0)
        if step % 32 == 31:
            moves.adapt_moves(0, 32, 1.0)
        yield moves, new, state


@pytest.mark.parametrize("name", SMALL)
def test_exact_moves_are_symmetric_and_connect_all_the_states(name):
    layout, table = table_of(SMALL[name], exact=True)
    source = torch.Generator().manual_seed(0)
    before = layout.random(30_000, source)
    after = BatchedMoves(table, CPU)(before, source)
    states, numbers = torch.cat([before, after]).unique(dim=0, return_inverse=True)
    assert len(states) == round(np.exp(layout.log_count()))
    flows = np.zeros((len(states),) * 2)
    np.add.at(flows, tuple(numbers.view(2, -1).numpy()), 1)
    assert connected_components(flows)[0] == 1
    assert flows.trace() > 0
    # Bowker's test: from uniform starts, each pair of states is crossed equally often both ways.
    both = np.triu(flows + flows.T, 1)
    assert (
        chi2.sf(((flows - flows.T)[both > 0] ** 2 / both[both > 0]).sum(), (both > 0).sum()) > 1e-4
    )


def test_exact_steps_keep_real_numbers_uniform():
    layout, table = table_of(Reals(2, [0, -3], [1, 5]), exact=True)
    source, moves = torch.Generator().manual_seed(0), BatchedMoves(table, CPU)
    states = first = layout.random(4000, source)
    for _ in range(30):
        states = moves(states, source)
    counts = np.histogramdd(states.numpy(), 5, [(0, 1), (-3, 5)])[0]
    assert chi2.sf(((counts - 160) ** 2 / 160).sum(), 24) > 1e-4
    assert (states != first).all(1).double().mean() > 0.99


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", LARGE)
def test_tensor_moves_stay_among_the_declared_states(name, exact, device):
    layout, table = table_of(LARGE[name], exact)
    source, moves = (
        torch.Generator(device).manual_seed(0),
        BatchedMoves(table, torch.device(device)),
    )
    states = first = layout.random(200, source)
    for _ in range(5):
        states = moves(states, source)
    assert layout.as_states(states).equal(states.cpu())
    assert (states != first).flatten(1).any(1).double().mean() > 0.9


@pytest.mark.parametrize("name", LARGE)
def test_a_kernels_moves_stay_among_the_declared_states_and_track_positions(name):
    layout, table = table_of(LARGE[name], exact=False)
    start = layout.random(1, torch.Generator().manual_seed(0)).flatten().numpy()
    moves, _, states = zip(*kernel_walk(table, start, 400), strict=True)
    states = torch.tensor(np.array(states)).view(-1, *layout.shape)
    assert len(layout.as_states(states).unique(dim=0)) > 200
    lookups, last = moves[0].arrays.lookups, states[-1].flatten().long().numpy()
    sites = np.flatnonzero((lookups >= 0) & (last > 0))  # 0 may be repeated
    assert (moves[0].positions[0, lookups[sites] + last[sites]] == sites).all()


def test_a_close_move_brings_a_close_value_next_to_its_site():
    layout = Layout(Permutation(40, near=POINTS))
    source, points = torch.Generator().manual_seed(0), torch.tensor(POINTS)
    before = layout.random(2000, source)
    for option in layout.options(exact=False):
        after = BatchedMoves(CompiledMoves([option], layout.bounds(), False), CPU)(before, source)
        lengths = [
            points[states].diff(dim=1).norm(dim=2).sum(1).mean() for states in (before, after)
        ]
        assert (lengths[1] < lengths[0] - 0.15) == ("beside" in option.name), option.name


def keeps_the_count(old, new):
    return new.sum(-1) == old.sum(-1)


def test_a_kernel_favours_the_option_that_is_accepted():
    _, table = table_of(Bits(20), exact=False)
    *_, (moves, _, _) = kernel_walk(table, np.arange(20) % 2, 640, keeps_the_count)
    assert table.shares[table.names.index("exchange")] < 0.4
    assert moves.shares()[0, table.names.index("exchange")] > 0.8


def test_a_kernel_gives_few_steps_to_a_costly_option():
    _, table = table_of(Bits(20), exact=False)
    moves = map_tensors(torch.Tensor.numpy, table.for_chains(1))
    costly, cheap = (moves.choose_option(0, np.uint64(bits)) for bits in (0, 2**32 - 1))
    moves.tally(0, costly, 1000, 100, 100.0, 100_000.0)
    moves.tally(0, cheap, 1000, 100, 100.0, 1000.0)
    moves.adapt_moves(0, 2000, 1.0)
    assert moves.shares()[0, 0] < 0.1


def test_tensor_moves_favour_the_option_that_is_accepted():
    layout, table = table_of(Bits(20), exact=False)
    source, moves = torch.Generator().manual_seed(0), BatchedMoves(table, CPU)
    states = layout.random(500, source)
    memory, noise = moves.new_memory(states), moves.draw(states, source)
    new = moves.move(states, noise, memory).states
    before, after = (each.double() @ torch.arange(20.0).double() for each in (states, new))
    attempt = Attempt(
        noise=noise,
        states=new,
        energies=after,
        before=before,
        accepted=keeps_the_count(states, new),
    )
    moves.learn(memory, attempt)
    moves.review(memory, states, before, source)
    assert memory["shares"][table.names.index("exchange")] > 0.8


def test_a_kernels_steps_find_each_entrys_own_scale():
    layout = Layout(Reals(2, -1, 1))
    table, widths = (
        CompiledMoves(layout.options(False)[:1], layout.bounds(), False),
        np.array([1e-1, 1e-4]),
    )
    walk = kernel_walk(table, np.zeros(2), 1000, lambda old, new: (abs(new) < widths).all())
    *_, (moves, _, _) = walk
    assert (abs(np.log10(moves.reach[0, :2] / widths)) < 1).all()


def test_tensor_steps_reach_a_precision_that_their_first_size_could_not():
    scales = torch.tensor([1.0, 1e3], dtype=torch.float64)
    problem = to.Energy(lambda x: ((x - 0.3) * scales).abs().sum(1), Reals(2, -1, 1))
    result = to.anneal(problem, steps=1200, chains=8, schedule=0.0, seed=0, engine="tensor")
    assert result.values.median() < 1e-3
