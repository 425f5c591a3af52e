"""Roster staff for four weeks, with penalties for cover, workload and rest."""

from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import one_hot

import torchopt as to
from energies.annealers import accepts, compiled, inlined, randint
from energies.cp_sat import above_zero, one_of
from torchopt.variables import Labels

TUNED = (3.2, 0.04, 0)  # the hand-written annealer's first and last temperature, and its penalty


def instance(data, name="30"):
    """Return how much each person minds each shift of 28 days, and the staff for a shift."""
    return np.random.default_rng(0).integers(4, size=(int(name), 28, 4)), int(name) * 7 // 30


def model(dislikes, needed):
    dislikes, (people, days, _) = torch.tensor(dislikes), dislikes.shape

    def cost(shifts):  # 0 is a day off, and 3 a night
        cover = (one_hot(shifts, 4)[..., 1:].sum(1) - needed).abs().sum((1, 2))
        load = ((shifts > 0).sum(2) - 20).relu().sum(1)
        runs = (shifts > 0).unfold(2, 6, 1).all(3).sum((1, 2))
        rest = ((shifts[..., :-1] == 3) & (shifts[..., 1:] == 1)).sum((1, 2))
        minded = dislikes[torch.arange(people)[:, None], torch.arange(days), shifts].sum((1, 2))
        return 10 * (cover + load + runs + rest) + minded

    return to.Energy(cost, Labels((people, days), 4))


def by_hand(dislikes, needed):
    return anneal, dislikes, needed


@inlined
def _change_shift(x, cover, load, dislikes, needed, i, day, new):
    old, days = x[i, day], x.shape[1]
    works, broken = (new > 0) - (old > 0), 0
    for shift, step in ((old, -1), (new, 1)):
        broken += (shift > 0) * (
            abs(cover[day, shift] + step - needed) - abs(cover[day, shift] - needed)
        )
        broken += step * (day > 0 and x[i, day - 1] == 3 and shift == 1)
        broken += step * (day + 1 < days and x[i, day + 1] == 1 and shift == 3)
        cover[day, shift] += step
    if works:
        before = after = 0
        while before < min(5, day) and x[i, day - before - 1]:
            before += 1
        while after < min(5, days - day - 1) and x[i, day + after + 1]:
            after += 1
        broken += (
            works * max(before + after - 4, 0) + max(load[i] + works - 20, 0) - max(load[i] - 20, 0)
        )
    x[i, day], load[i] = new, load[i] + works
    return 10 * broken + dislikes[i, day, new] - dislikes[i, day, old]


@compiled
def anneal(steps, temperature, cooling, penalty, dislikes, needed):
    people, days, _ = dislikes.shape
    x, cover, load = (
        np.zeros((people, days), np.int64),
        np.zeros((days, 4), np.int64),
        np.zeros(people, np.int64),
    )
    best = energy = 30 * needed * days + dislikes[:, :, 0].sum()
    for step in range(steps):
        temperature *= cooling
        i, j, day = randint(people), randint(people), randint(days)
        old, swaps = x[i, day], step % 2
        new, delta = x[j, day] if swaps else randint(4), 0
        for attempt in range(2 if new != old else 0):  # the second takes the move back
            for side in range(1 + swaps):
                shift = new if side == attempt else old
                delta += _change_shift(
                    x, cover, load, dislikes, needed, j if side else i, day, shift
                )
            if attempt == 0 and accepts(delta, temperature):
                energy += delta
                best = min(best, energy)
                break
    return best


def cp_sat(model, dislikes, needed):
    x, broken = one_of(model, *dislikes.shape), []
    for staff in x[..., 1:].sum(0).flat:
        broken += [above_zero(model, staff - needed), above_zero(model, needed - staff)]
    for days in x:
        off = days[:, 0]
        broken.append(above_zero(model, len(off) - off.sum() - 20))
        broken += [above_zero(model, 1 - off[day : day + 6].sum()) for day in range(len(off) - 5)]
        broken += [above_zero(model, today[3] + after[1] - 1) for today, after in pairwise(days)]
    return 10 * sum(broken) + (x * dislikes.astype(object)).sum()
