"""Run a program's generated Python without compiling it, and hold it to PyTorch's values."""

import math
import random

import numpy as np
import torch

from torchopt.compiler import changes
from torchopt.compiler.changes import LISTED, ONE, REVERSAL, ROTATION, TWO, Domain
from torchopt.compiler.program import compile_functions
from torchopt.compiler.workspace import DONE, RECOMPUTE, Work, keep_or_undo, write_move
from torchopt.kernels.jobs import map_tensors

SHORT, LONG = frozenset([ONE, TWO]), frozenset([ONE, TWO, REVERSAL, ROTATION])
KINDS = {
    "one site": frozenset([ONE]),
    "two sites": SHORT,
    "segments": LONG,
    "lists": LONG | {LISTED},
}


class Follower:
    """One chain of the program for some functions, whose sites hold the given `values`."""

    def __init__(self, functions, sites, values, kinds=LONG, lanes=1, dtype=torch.int64, spacing=1):
        self.functions, self.values, self.sites, self.dtype = functions, list(values), sites, dtype
        self.kinds, self.chance = sorted(kinds), random.Random(0)
        is_whole = all(value == int(value) for value in values)
        bounds = (np.full(sites, each) for each in (min(values), max(values), is_whole))
        state = [self.chance.choice(self.values) for _ in range(sites)]
        self.compiled = compiled = compile_functions(
            lambda x: [function(x.clone()) for function in functions],
            torch.tensor(state).to(dtype),
            Domain(*bounds, kinds, spacing),
            lanes,
            weighs_entries=True,
        )
        # Compiled code widens every number that it loads.
        self.program = map_tensors(
            lambda t: (t.double() if t.is_floating_point() else t.long()).numpy(), compiled.program
        )
        cell = float if compiled.dtype.is_floating_point else int
        entries = sum(limit.entries for limit in compiled.limits)
        self.work = Work(
            *np.zeros((2, compiled.cells), cell),
            np.zeros(compiled.table),
            *np.zeros((3, compiled.cells + 1), int),
            np.zeros(compiled.logs + 2, int),
            *np.ones((3, len(functions))),
            np.arange(entries) % 3 + 1,
            np.zeros(entries),
        )
        self.work.new[:sites] = state
        self.refresh()

    def refresh(self):
        with np.errstate(all="ignore"):
            self.program.recompute(self.work, math.inf, True)
        self.work.old[:], self.work.totals[:] = self.work.new, self.work.trial

    def expected(self, state):
        """Return PyTorch's outputs, and each entry's weighted excess."""
        states = torch.tensor(state).to(self.dtype)[None]
        objective, *values = (f(states.clone()).double().flatten().numpy() for f in self.functions)
        excess = np.concatenate([np.zeros(0), *values]).clip(0) * self.work.factors
        parts = np.split(excess, np.cumsum([len(each) for each in values]))[:-1]
        return np.array([objective.sum(), *map(np.sum, parts)]), excess

    def draw(self):
        kind, (a, b) = self.chance.choice(self.kinds), self.chance.sample(range(self.sites), 2)
        u, v, w = (self.chance.choice(self.values) for _ in range(3))
        self.listed = np.array(self.chance.sample(range(self.sites), 3)), np.array([u, v, w])
        return {
            ONE: changes.set_one(a, u),
            TWO: changes.set_two(a, u, b, v),
            REVERSAL: changes.reversal(a, b),
            ROTATION: changes.rotation(min(a, b), max(a, b), self.chance.randint(1, abs(a - b))),
            LISTED: changes.listed(3),
        }[kind]

    def step(self, allowance=math.inf):
        """Try a random move, check what the program says of it, and keep it or not at random."""
        work, move = self.work, self.draw()
        with np.errstate(all="ignore"):
            bound, known = self.program.screen(work, move)
            work.trial[:] = work.totals + known
            span = write_move(work.new, work.old, move, *self.listed)
            status, touched = self.program.update(work, span, allowance)
            if status == RECOMPUTE:
                status, (_, *block) = self.program.recompute(work, allowance, False)
                touched = touched[0], *block
        expected = self.expected(work.new[: self.sites])[0]
        rise = expected.sum() - work.totals.sum()
        assert bound <= max(rise, 0) + 1e-5 * (1 + abs(expected).sum())
        if status == DONE:
            np.testing.assert_allclose(work.trial, expected, rtol=2e-6, atol=2e-5)
        else:
            assert rise > allowance - 1e-6
        if status == DONE and np.isfinite(expected).all() and self.chance.random() < 0.6:
            self.program.commit(work, move, span)
            keep_or_undo(work.old, work.new, work.log, work.marks, span, touched)
            work.totals[:] = work.trial
        else:
            keep_or_undo(work.new, work.old, work.log, work.marks, span, touched)
        assert not (work.marks | work.lost).any()
        return status

    def follow(self, moves=12):
        """Check some moves, a third of them with so little allowance that they may end early."""
        for move in range(moves):
            self.step(0.5 if move % 3 == 2 else math.inf)
        self.refresh()
        outputs, excess = self.expected(self.work.new[: self.sites])
        np.testing.assert_allclose(self.work.totals, outputs, rtol=2e-6, atol=2e-5)
        np.testing.assert_allclose(self.work.excess, excess, rtol=2e-6, atol=2e-5)
        return self
