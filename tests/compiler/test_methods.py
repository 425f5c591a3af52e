"""Each rule that makes a move cheap is applied where it should be, and gives PyTorch's values."""

import math

import pytest
import torch
from torch.nn.functional import one_hot, pad

from tests.compiler.expressions import integers
from tests.compiler.following import KINDS, LONG, SHORT, Follower
from torchopt.compiler import changes
from torchopt.compiler.workspace import REFUSED

SITES = 40
LEGS = integers(99, SITES + 1, SITES + 1)
DISTANCES = LEGS + LEGS.T
OPENS = integers(2000, SITES + 1)
POINTS = torch.rand(SITES, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


class Counting:
    """Stands for an array, and counts its reads."""

    def __init__(self, array):
        self.array, self.reads = array, 0

    def __getitem__(self, index):
        self.reads += 1
        return self.array[index]


def followed(*functions, values=SITES, kinds=LONG, moves=30, **options):
    return Follower(functions, SITES, range(values), kinds, **options).follow(moves)


def methods(follower):
    return [expense.method for expense in follower.compiled.expenses]


def reads(follower, move):
    counting = Counting(follower.work.new)
    follower.program.screen(follower.work._replace(new=counting), move)
    return counting.reads


def from_a_depot(x):
    route = pad(x + 1, (1, 1))
    return DISTANCES[route[:, :-1], route[:, 1:]].sum(1)


@pytest.mark.parametrize(
    "length",
    [
        lambda x: DISTANCES[x, x.roll(1, 1)].sum(1),
        lambda x: POINTS[x].diff(dim=1).norm(dim=2).sum(1),
        from_a_depot,
    ],
    ids=["closed", "open", "from a depot"],
)
def test_a_move_along_a_tour_costs_the_same_at_any_length(length):
    follower = followed(length, moves=60)
    assert reads(follower, changes.reversal(3, 35)) == reads(follower, changes.reversal(3, 8)) < 25
    assert reads(follower, changes.rotation(3, 35, 4)) == reads(follower, changes.insertion(3, 8))


def test_a_one_way_tour_is_read_in_full_only_when_it_is_reversed():
    follower = followed(lambda x: LEGS[x, x.roll(1, 1)].sum(1), moves=60)
    assert reads(follower, changes.insertion(3, 35)) < 25 < reads(follower, changes.reversal(3, 35))


def test_a_leg_with_its_own_weight_is_not_skipped():
    weights = 1 + (torch.arange(SITES) == 20)
    followed(lambda x: (weights * DISTANCES[x, x.roll(1, 1)]).sum(1), moves=60)


def lateness(order):
    clock, late = torch.zeros(len(order), dtype=torch.int64), []
    for k in range(1, SITES):
        clock = torch.maximum(clock + LEGS[order[:, k - 1], order[:, k]], OPENS[order[:, k]])
        late.append(clock - OPENS[order[:, k]] - 500)
    return torch.stack(late, 1)


@pytest.mark.parametrize("lanes", [1, 32])
def test_a_recurrence_becomes_a_scan_that_stops_once_a_move_is_hopeless(lanes):
    follower = followed(from_a_depot, lateness, lanes=lanes)
    assert any("steps of a scan, from the first" in method for method in methods(follower))
    assert follower.compiled.cells < 3 * SITES + 10
    work, clocks = follower.work, slice(follower.compiled.cells - 2 * (SITES - 2), None)
    work.new[clocks], work.new[1] = -1, (work.new[1] + 1) % SITES
    assert follower.program.update(work, (1, 1, 1), 1 - work.totals[1])[0] == REFUSED
    assert (work.new[clocks] == -1).sum() > SITES // 2


def test_running_totals_of_running_totals_share_one_loop():
    def tardiness(order):
        is_cut = order > 34
        clock = LEGS[order, is_cut.cumsum(1).clamp(max=5)].cumsum(1)
        return (clock - (clock * is_cut).cummax(1).values - 100).relu().sum(1)

    expenses = followed(tardiness).compiled.expenses
    assert all("steps of a scan, from the first" in expense.method for expense in expenses)


def test_sums_over_shifted_slices_become_one_stage():
    def sidelobes(s):
        return sum((s[:, :-k] * s[:, k:]).sum(1) ** 2 for k in range(1, SITES))

    follower = Follower([sidelobes], SITES, (-1, 1), KINDS["one site"], spacing=2).follow()
    assert sorted(methods(follower)) == [
        "39 terms of a sum, all each time",
        "780 terms of a sum, only those that a move changes",
    ]


@pytest.mark.parametrize("lanes", [1, 32])
def test_the_least_of_many_entries_is_followed(lanes):
    follower = followed(lambda x: LEGS[x].amin(1).sum(1), kinds=SHORT, lanes=lanes)
    assert "1,640 terms of a minimum or maximum, only those that a move changes" in methods(
        follower
    )


@pytest.mark.parametrize("is_masked", [False, True])
def test_the_padding_of_ragged_groups_is_dropped(is_masked):
    is_real = torch.arange(30) < 1 + torch.arange(12)[:, None] % 4
    members = (torch.arange(12)[:, None] + torch.arange(30)) % SITES

    def spans(x):
        if is_masked:
            return x[:, members].double().masked_fill(~is_real, -math.inf).amax(2).square().sum(1)
        return x[:, members.where(is_real, members[:, :1])].amax(2).square().sum(1)

    count = 30 + 12 * is_masked
    assert any(each.startswith(f"{count} terms of a min") for each in methods(followed(spans)))


def test_a_scattered_minimum_has_one_term_for_each_value():
    a, b = integers(SITES, 2, 100)

    def spread(x):
        least = x
        for _ in range(6):
            least = least.scatter_reduce(1, a.expand(len(x), -1), least[:, b], "amin")
        return least.sum(1)

    assert len(followed(spread, moves=9).compiled.program.ints) < 100 * 6 * 30


def test_counts_of_labels_have_one_term_for_each_site():
    follower = followed(lambda x: one_hot(x, SITES).sum(1).square().sum(1), kinds=SHORT)
    assert "40 terms of a sum, only those that a move changes" in methods(follower)


def test_dear_terms_that_cannot_be_vectorised_are_kept():
    def repulsion(x):
        squares = (x.view(-1, 20, 1, 2) - x.view(-1, 1, 20, 2)).square().sum(3)
        return ((1 + squares).log() / (1 + squares).sqrt() ** 3).sum(2).sqrt().sum(1)

    values = POINTS.flatten().tolist()
    follower = Follower([repulsion], SITES, values, SHORT, dtype=torch.float64).follow()
    assert "400 stored values, only those that a move changes" in methods(follower)


def test_a_sum_that_drifts_below_zero_has_a_square_root():
    follower = followed(lambda x: (POINTS[x].view(-1, 2, SITES) * (x[:, None] > 99)).sum(2).sqrt())
    work = follower.work
    work.new[SITES:], work.old[SITES:] = -1e-17, -1e-17
    follower.step()


def test_determinants_are_followed():
    def volumes(x):
        matrices = POINTS[x, 0].view(-1, 2, 5, 4)
        return (matrices.mT @ matrices).logdet().sum(1) + matrices[:, 0, :4].det()

    followed(volumes, moves=9)


WEIGHTS = torch.tensor([24.5, 24.5, 49.0, 73.5] * 10, dtype=torch.float64)
TENTHS = torch.tensor([0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    "energy",
    [
        lambda x: (
            WEIGHTS.new_zeros(len(x), 4).scatter_add(1, x, WEIGHTS.expand_as(x)) / 49
        ).floor(),
        lambda x: (x * 49.0).double().div(49).floor(),
        lambda x: TENTHS[x] <= 0.3,
        lambda x: TENTHS[x] + TENTHS[x.flip(1)] > 0.5,
        lambda x: (TENTHS[x] * 10).long(),
        lambda x: x.to(torch.uint8) - torch.ones(SITES, dtype=torch.uint8),
        lambda x: (100 * x).to(torch.int8) * 3,
        lambda x: (x - 7) // 3 + (x - 7) % -3 + (x - 7).fmod(3) + (x * 0.5 - 1).round(),
    ],
)
def test_rounding_and_overflow_are_pytorchs(energy):
    followed(energy, values=4, kinds=SHORT)
