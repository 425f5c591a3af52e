"""Draws from the Gibbs measure, by the annealing engines held at one temperature."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.api import falling_back_to_the_cpu
from torchopt.annealing.budget import Budget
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

STUCK = 1.5  # an R-hat that the wider spacing of draws would not be worth waiting for
WINDOW = 64  # draws on which R-hat passes once they are within a few of being independent
DOUBLINGS = 6  # of the spacing during burn-in, from one sweep
WATCHED_CHAINS = 128
SUSPECTS = 8  # coordinates that get the full diagnostics, once all have been screened
PROPOSALS_A_LAUNCH = 1 << 22


@dataclass(frozen=True, repr=False, eq=False)
class Samples:
    """Draws, on the CPU, and how far to trust them."""

    states: Any  # [draws, chains, ...], as solutions
    values: Tensor  # [draws, chains]
    r_hat: float  # the worst over the energy and the coordinates; NaN if the run is too short
    effective_sample_size: float  # likewise the least
    acceptance: float
    burn_in: int
    thin: int
    seed: int

    @property
    def mixed(self) -> bool:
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
    **options: Any,
) -> Any:
    """States distributed as the Gibbs measure, `[draws, chains, ...]`, or averages over them.

    It takes the options of `sample_with_diagnostics`, and warns if the chains have not mixed.
    Given several temperatures, or `observables`, it is `average` and returns `Averages`.
    """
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
    """Draws from the law proportional to exp(−energy / `temperature`), by exact moves.

    Args:
        draws: From each chain.
        burn_in: Proposals a chain to discard. By default, until the chains agree.
        thin: Proposals from one draw to the next. By default, the spacing at which they came to
            agree; with `burn_in` given, one sweep.
        initial: A solution, or several, to start from. By default the starts are uniform, which
            gives R-hat the best chance of finding chains that are stuck.
    """
    require_problem(problem)
    if not (isinstance(temperature, Real | Tensor) and temperature > 0):
        raise InputError(f"temperature must be a number above 0, not {temperature!r}")
    draws, chains = whole_number("draws", draws, 1), whole_number("chains", chains, 1)
    burn_in = None if burn_in is None else whole_number("burn_in", burn_in, 0)
    thin = None if thin is None else whole_number("thin", thin, 1)
    initial = None if initial is None else problem.as_solutions(initial)
    budget = Budget(steps=(burn_in or 0) + draws * (thin or problem.sweep_steps()))
    request = Request(resolve_device(device), budget, chains, engine, exact=True, compile=compile)
    search = open_search(problem, request, may_use_cpu=device == "auto")
    run = Run(problem, search, budget, Constant(temperature), resolve_seed(seed), initial=initial)
    run.populate(chains, uniform=initial is None)
    if initial is None and (forbidden := run.population.energies.isinf()).any():
        starts = run.fresh_starts(range(chains))  # these keep clear of what a problem forbids
        run.population.assign(starts, run.model.energies(starts), where=forbidden)
    with progress_bar("sampling", progress) as show:
        return _Sampler(run, float(temperature), show).collect(draws, burn_in, thin)


class _Trace(NamedTuple):
    """What the diagnostics watch, `[draws, chains, quantities]`, and whether it can be right."""

    quantities: Tensor
    stranded: bool

    def r_hat(self) -> float:
        if self.stranded:
            return math.inf
        return float(r_hat(self.quantities).max()) if self.is_testable else math.nan

    def draws_worth_a_chain(self) -> float:
        if not self.is_testable:
            return 1.0
        return float(effective_sample_size(self.quantities).min()) / self.quantities.shape[1]

    @property
    def is_testable(self) -> bool:
        return len(self.quantities) >= FEWEST_DRAWS


class _Sampler:
    def __init__(self, run: Run, temperature: float, show: Callable[[float, str], None]) -> None:
        self.run, self.temperature, self.show = run, temperature, show
        self.accepted = torch.zeros_like(run.population.best_steps)
        self.example = run.model.decode(run.population.states)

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
        burn_in, thin, accepted = run.step, thin or spacing, int(self.accepted.sum())
        states, energies, trace = self._record(draws, thin, run.chains, "drawing")
        # A few close draws say little about mixing, so then the end of the burn-in speaks for them.
        evidence = window if draws < WINDOW and window.is_testable else trace
        return Samples(
            states=run.problem.unpacked(states.cpu()),
            values=run.problem.sign * energies.cpu(),
            r_hat=evidence.r_hat(),
            effective_sample_size=trace.draws_worth_a_chain() * run.chains,
            acceptance=(int(self.accepted.sum()) - accepted) / (draws * thin * run.chains),
            burn_in=burn_in,
            thin=thin,
            seed=run.seed,
        )

    def _burn_until_mixed(self) -> tuple[_Trace, int]:
        """Discard windows of draws, each spaced twice as widely, until one passes."""
        for doubling in range(DOUBLINGS + 1):
            spacing = self.run.model.sweep << doubling
            window = self._burn(2 * WINDOW * spacing)
            if window.r_hat() <= MIXED:
                break
        return window, spacing if window.r_hat() < STUCK else self.run.model.sweep

    def _burn(self, steps: int) -> _Trace:
        """Discard `steps`. A proposal may tune itself in the first half; the second is watched."""
        engine = self.run.stepper
        spacing = steps // (2 * WINDOW)
        engine.adapting = True
        self._advance(steps - WINDOW * spacing)
        engine.adapting = False  # a proposal that follows the chain would bend its law
        return self._record(WINDOW if spacing else 0, spacing, WATCHED_CHAINS, "burning in")[2]

    def _record(
        self, draws: int, spacing: int, chains: int, title: str
    ) -> tuple[Tensor, Tensor, _Trace]:
        """The solutions and energies of the first `chains` chains, after each `spacing` steps."""
        model, population = self.run.model, self.run.population
        states = self.example.new_empty(draws, *self.example[:chains].shape)
        energies = population.energies.new_empty(states.shape[:2])
        for draw in range(draws):
            self._advance(spacing)
            states[draw] = model.decode(population.states[:chains])
            energies[draw] = model.energies(population.states)[:chains]
            self.show((draw + 1) / draws, title)
        if draws and not energies.isfinite().any():
            raise InputError(f"{self.run.problem.no_finite_value}; give a valid state as initial=")
        return states, energies, self._trace(states, energies)

    def _trace(self, states: Tensor, energies: Tensor) -> _Trace:
        size = self.example[0].numel()
        flat = states.view(*energies.shape, size)[:, :WATCHED_CHAINS]
        is_many = size > SUSPECTS and len(flat) >= FEWEST_DRAWS
        suspects = least_mixed(flat, SUSPECTS) if is_many else slice(SUSPECTS)
        coordinates = flat[..., suspects].double()
        # Ranks would tell apart equal energies that were merely summed in another order.
        rounded = energies[:, :WATCHED_CHAINS, None].float().nan_to_num(math.inf).double()
        quantities = torch.cat([rounded, coordinates], -1)
        # R-hat cannot see chains that were all put in one place and stayed there.
        frozen = self.run.initial is not None and bool((quantities == quantities[:1, :1]).all())
        stranded = (frozen and len(quantities) >= WINDOW) or not energies.isfinite().all()
        return _Trace(quantities, stranded)

    def _advance(self, steps: int) -> None:
        run = self.run
        round_steps = run.stepper.longest_round
        longest = max(1, PROPOSALS_A_LAUNCH // run.chains // round_steps) * round_steps
        for done in range(0, steps, longest):
            count = min(longest, steps - done)
            plan = Plan.at(self.temperature, count, round_steps)
            self.accepted += run.stepper.advance(
                run.population, plan, run.seed, run.step, -math.inf
            )
            run.step += count
