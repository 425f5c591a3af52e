"""Draws states from the Gibbs measure, by holding a search at one temperature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.api import falling_back_to_the_cpu
from torchopt.annealing.budget import Budget, Clock
from torchopt.annealing.problem import Problem, require_problem
from torchopt.annealing.run import Run
from torchopt.annealing.sampling.averages import Observables
from torchopt.annealing.sampling.diagnostics import (
    FEWEST_DRAWS,
    MIXED,
    effective_sample_size,
    least_mixed,
    r_hat,
    warn_if_unmixed,
)
from torchopt.annealing.sampling.ladder import average
from torchopt.annealing.schedules import Constant
from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search
from torchopt.annealing.steppers.base import Plan
from torchopt.runtime.devices import CPU, Device, require_memory, resolve_device
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.progress import progress_bar
from torchopt.runtime.seeds import resolve_seed

STUCK = 1.5  # above this R-hat, spacing the draws more widely would not help
WINDOW = 64  # draws in a test of mixing; so few pass only if they are nearly independent
DOUBLINGS = 6  # of the spacing during burn-in, from one sweep
WATCHED_CHAINS = 128
SUSPECTS = 8  # coordinates that get the full diagnostics, once all have been screened
PROPOSALS_A_LAUNCH = 1 << 22
BURN_IN_SHARE, DRAWING_SHARE = 0.5, 0.92  # of `seconds`, by which each ends; diagnostics follow


@dataclass(frozen=True, repr=False, eq=False)
class Samples:
    """Draws from the Gibbs measure, on the CPU, and how far to trust them.

    Attributes:
        states: The solutions drawn, as `[draws, chains, ...]`.
        values: Their values, as `[draws, chains]`.
        r_hat: The worst over the energy and the coordinates. It is NaN if the run is too short to
            tell, and infinite if the chains are stuck.
        effective_sample_size: The least over the energy and the coordinates.
        acceptance: The share of the proposals that were accepted while drawing.
        burn_in: The proposals that each chain made first, and discarded.
        thin: The proposals from one draw to the next.
        seed: The seed that repeats the run.
    """

    states: Any
    values: Tensor
    r_hat: float
    effective_sample_size: float
    acceptance: float
    burn_in: int
    thin: int
    seed: int

    @property
    def mixed(self) -> bool:
        """Whether R-hat shows that the chains agree."""
        return self.r_hat <= MIXED

    def __repr__(self) -> str:
        draws, chains = self.values.shape
        return (
            f"<Samples: {draws:,} draws from {chains:,} chains, worth "
            f"{self.effective_sample_size:,.0f} independent ones; R-hat {self.r_hat:.3f}, "
            f"burn_in {self.burn_in:,}, thin {self.thin:,}, seed {self.seed}>"
        )


def sample(
    problem: Problem,
    temperature: Any,
    draws: int = 1000,
    *,
    observables: Observables | None = None,
    seconds: float | None = None,
    **options: Any,
) -> Any:
    """Draw states from a problem's Gibbs measure, or average over them.

    It warns with a `MixingWarning` if the chains have not mixed.

    Args:
        problem: Any problem that `anneal` takes. Its moves must be symmetric or corrected.
        temperature: One temperature, or a list of them.
        draws: How many to take from each chain.
        observables: Functions to average, by name, each from solutions `[chains, ...]` to
            `[chains]`.
        seconds: The time to use. Averages then take as many draws as fit. States are spread over
            the time, and there are fewer than `draws` of them if it is short.
        options: `chains`, `burn_in`, `thin`, `initial`, `seed`, `device` and the other options of
            `markov.sample_with_diagnostics`. For averages, `checkpoint` works too.

    Returns:
        For one temperature and no observables, the states as `[draws, chains, ...]` on the CPU.
        Otherwise `Averages`, in the order of the temperatures.

    Example:
        >>> ring = to.Ising(-torch.eye(8).roll(1, 1))
        >>> to.sample(ring, 2.0, draws=100, chains=16, seed=0).shape
        torch.Size([100, 16, 8])
    """
    options["seconds"] = seconds
    if observables is not None or np.ndim(temperature):
        return average(problem, temperature, draws, observables=observables, **options)
    samples = sample_with_diagnostics(problem, temperature, draws, **options)
    spacing = f"burn_in from {samples.burn_in:,} and thin from {samples.thin:,}"
    warn_if_unmixed(samples.r_hat, f"raise {spacing}, or the temperature")
    return samples.states


@falling_back_to_the_cpu
def sample_with_diagnostics(
    problem: Problem,
    temperature: float,
    draws: int = 1000,
    *,
    seconds: float | None = None,
    chains: int = 32,
    burn_in: int | None = None,
    thin: int | None = None,
    initial: Any = None,
    seed: int | None = None,
    device: Device = "auto",
    engine: str = "auto",
    compile: bool = False,
    progress: bool | None = None,
) -> Samples:
    """Draw from the law proportional to exp(−energy / `temperature`), and measure the mixing.

    Args:
        problem: Any problem that `anneal` takes. Its moves must be symmetric or corrected.
        temperature: A number above 0.
        draws: How many to take from each chain; with `seconds`, the most.
        seconds: The time to use. The burn-in takes half of it at most, and the draws the rest.
        chains: How many chains to run.
        burn_in: The proposals that each chain discards. By default, until the chains agree.
        thin: The proposals from one draw to the next. By default, the spacing at which the chains
            came to agree, or one sweep if `burn_in` is given; with `seconds`, more if that fits.
        initial: A solution, or several, to start from. By default the starts are uniform, which
            gives R-hat the best chance of finding chains that are stuck.
        seed: Makes the draws repeatable, unless `seconds` is given.
        device: As in `anneal`.
        engine: As in `anneal`.
        compile: As in `anneal`.
        progress: Whether to show a bar. By default, on a terminal.

    Returns:
        The draws and their diagnostics.
    """
    require_problem(problem)
    if not (isinstance(temperature, Real | Tensor) and temperature > 0):
        raise InputError(f"temperature must be a number above 0, not {temperature!r}")
    draws, chains = whole_number("draws", draws, 1), whole_number("chains", chains, 1)
    burn_in = None if burn_in is None else whole_number("burn_in", burn_in, 0)
    thin = None if thin is None else whole_number("thin", thin, 1)
    initial = None if initial is None else problem.as_solutions(initial)
    steps = (burn_in or 0) + draws * (thin or problem.sweep_steps())
    budget = Budget.of(seconds, steps if seconds is None else None, None, problem.sign)
    clock, schedule = Clock(budget), Constant(temperature)
    request = Request(resolve_device(device), budget, chains, engine, exact=True, compile=compile)
    search = open_search(problem, request, may_use_cpu=device == "auto")
    run = Run(problem, search, budget, schedule, resolve_seed(seed), initial=initial, clock=clock)
    run.populate(chains, uniform=initial is None)
    if initial is None and (forbidden := run.population.energies.isinf()).any():
        starts = run.fresh_starts(range(chains))  # these keep clear of what a problem forbids
        run.population.assign(starts, run.model.energies(starts), where=forbidden)
    with progress_bar("sampling", progress) as show:
        return _Sampler(run, float(temperature), show).collect(draws, burn_in, thin)


class _Trace(NamedTuple):
    """The quantities that the diagnostics watch, `[draws, chains, quantities]`."""

    quantities: Tensor
    is_stuck: bool  # in a way that R-hat cannot see

    def r_hat(self) -> float:
        if self.is_stuck:
            return math.inf
        return float(r_hat(self.quantities).max()) if self.is_testable else math.nan

    def effective_sample_size(self, chains: int) -> float:
        if self.is_stuck or not self.is_testable:
            return 1.0 if self.is_stuck else float(chains)
        least = float(effective_sample_size(self.quantities).min())
        return least / self.quantities.shape[1] * chains

    @property
    def is_testable(self) -> bool:
        return len(self.quantities) >= FEWEST_DRAWS


class _Sampler:
    """Holds a run at one temperature, and takes draws from it."""

    def __init__(self, run: Run, temperature: float, show: Callable[[float, str], None]) -> None:
        self.run, self.temperature, self.show = run, temperature, show
        self.accepted = torch.zeros_like(run.population.best_steps)
        self.example = run.model.decode(run.population.states)
        self.seconds = math.inf if run.budget.seconds is None else run.budget.seconds
        self.deadline = BURN_IN_SHARE * self.seconds
        self.must_vary: Tensor | None = None  # coordinates that are stuck if they never change
        if not run.starts_differ():
            random = run.model.uniform_starts(range(SUSPECTS), run.seed)
            random = run.model.decode(random).reshape(SUSPECTS, -1)
            self.must_vary = (random != random[0]).any(0)

    def collect(self, draws: int, burn_in: int | None, thin: int | None) -> Samples:
        run = self.run
        size = draws * (self.example.nbytes + 8 * run.chains)
        job = f"keeping {draws:,} draws from {run.chains:,} chains"
        for device in {CPU, run.stepper.device}:
            require_memory(size, device, job, "ask for fewer, and raise thin instead")
        if burn_in is None:
            window, spacing = self._burn_until_mixed()
        else:
            window, spacing = self._burn(burn_in), run.model.sweep
            if run.step < burn_in:
                raise InputError(f"half of the time went on {run.step:,} steps; lower burn_in")
        if thin is None and self.seconds < math.inf:
            spacing = max(spacing, self._spacing_to_fill(draws))
        burn_in, thin, accepted = run.step, thin or spacing, int(self.accepted.sum())
        self.deadline = DRAWING_SHARE * self.seconds
        states, energies, trace = self._record(draws, thin, run.chains, "drawing")
        if not len(states):
            raise InputError(f"{self.seconds:g} s is too short for one draw; give more seconds")
        # A few close draws say little about mixing, so then the end of the burn-in speaks for them.
        evidence = window if len(states) < WINDOW and window.is_testable else trace
        return Samples(
            states=run.problem.unpacked(states.cpu()),
            values=run.problem.sign * energies.cpu(),
            r_hat=evidence.r_hat(),
            effective_sample_size=trace.effective_sample_size(run.chains),
            acceptance=(int(self.accepted.sum()) - accepted) / ((run.step - burn_in) * run.chains),
            burn_in=burn_in,
            thin=thin,
            seed=run.seed,
        )

    def _burn_until_mixed(self) -> tuple[_Trace, int]:
        """Burn in for twice as long each time, until R-hat shows that the chains have mixed."""
        for doubling in range(DOUBLINGS + 1):
            spacing = self.run.model.sweep << doubling
            window = self._burn(2 * WINDOW * spacing)
            if window.r_hat() <= MIXED or 2 * self.run.clock() > self.deadline:
                break
        return window, spacing if window.r_hat() < STUCK else self.run.model.sweep

    def _burn(self, steps: int) -> _Trace:
        """Burn in for `steps`: tune the proposal in the first half, and trace the second."""
        stepper = self.run.stepper
        spacing = steps // (2 * WINDOW)
        stepper.adapting = True
        self._advance(steps - WINDOW * spacing)
        stepper.adapting = False  # a proposal that follows the chain would bend its law
        return self._record(WINDOW if spacing else 0, spacing, WATCHED_CHAINS, "burning in")[2]

    def _spacing_to_fill(self, draws: int) -> int:
        """Time a few steps, and return the spacing at which `draws` would fill the time left."""
        run, spacing = self.run, self.run.model.sweep
        for _ in range(2):  # the first also counts a draw's fixed cost as steps
            started = run.clock()
            if not len(self._record(1, spacing, run.chains, "burning in")[0]):
                break
            each = (DRAWING_SHARE * self.seconds - run.clock()) / draws
            spacing = max(int(spacing * each / (run.clock() - started)), 1)
        return spacing

    def _record(
        self, draws: int, spacing: int, chains: int, title: str
    ) -> tuple[Tensor, Tensor, _Trace]:
        """Take the solutions and energies of the first `chains` chains, every `spacing` steps."""
        model, population = self.run.model, self.run.population
        states = self.example.new_empty(draws, *self.example[:chains].shape)
        energies, made = population.energies.new_empty(states.shape[:2]), 0
        while made < draws and self._advance(spacing):
            states[made] = model.decode(population.states[:chains])
            energies[made] = model.energies(population.states)[:chains]
            made += 1
            self.show(made / draws, title)
        states, energies = states[:made], energies[:made]
        if made and not energies.isfinite().any():
            raise InputError(f"{self.run.problem.no_finite_value}; give a valid state as initial=")
        return states, energies, self._trace(states, energies)

    def _trace(self, states: Tensor, energies: Tensor) -> _Trace:
        size = self.example[0].numel()
        flat = states.view(*energies.shape, size)[:, :WATCHED_CHAINS]
        is_many = size > SUSPECTS and len(flat) >= FEWEST_DRAWS
        suspects = least_mixed(flat, SUSPECTS) if is_many else slice(SUSPECTS)
        # Ranks would tell apart equal energies that were merely summed in another order.
        rounded = energies[:, :WATCHED_CHAINS, None].float().nan_to_num(math.inf).double()
        quantities = torch.cat([rounded, flat[..., suspects].double()], -1)
        is_stuck = not energies.isfinite().all()
        if self.must_vary is not None and len(flat) >= FEWEST_DRAWS:
            # Chains that were all put in one place agree for as long as they stay there.
            still = (flat == flat[:1, :1]).all(0).all(0)
            is_stuck |= bool(still.all() or (len(flat) >= WINDOW and still[self.must_vary].any()))
        return _Trace(quantities, is_stuck)

    def _advance(self, steps: int) -> bool:
        """Make `steps` steps, and return whether there was time for them all."""
        run, round_steps = self.run, self.run.stepper.longest_round
        last = run.step + steps
        longest = max(1, PROPOSALS_A_LAUNCH // run.chains // round_steps) * round_steps
        while run.step < last and (started := run.clock()) < self.deadline:
            if self.deadline < math.inf:
                longest = run.pacer.steps_within(self.deadline - started)
            plan = Plan.at(self.temperature, min(longest, last - run.step), round_steps)
            made = run.stepper.advance(run.population, plan, run.seed, run.step, -math.inf)
            self.accepted += made
            run.step += plan.steps
            run.pacer.pace = plan.steps / (run.clock() - started)
        return run.step == last
