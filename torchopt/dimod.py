"""A `dimod` sampler that stands in for the simulated annealer of dwave-samplers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import dimod
import numpy as np
import torch

from torchopt.annealing.budget import Budget, Clock
from torchopt.annealing.cooling import Cooling
from torchopt.annealing.run import Run
from torchopt.annealing.schedules import Custom, Floats
from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search
from torchopt.annealing.steppers.base import Plan
from torchopt.problems.binary import QUBO
from torchopt.problems.binary.terms import binary_quadratic
from torchopt.runtime.arrays import as_numbers, refuse_entries
from torchopt.runtime.devices import Device, resolve_device
from torchopt.runtime.errors import InputError, choose, whole_number
from torchopt.runtime.seeds import resolve_seed

SHAPES = {"geometric": np.geomspace, "linear": np.linspace, "custom": None}
QUENCH = 64  # times colder than the problem's cold: a read is its last state, not its best


class SimulatedAnnealingSampler(dimod.Sampler, dimod.Initialized):
    """Anneals all reads at once, on the CPU's threads or on a GPU.

    Args:
        device: Where to run, as in `torchopt.anneal`.

    Example:
        >>> from torchopt.dimod import SimulatedAnnealingSampler
        >>> sampler = SimulatedAnnealingSampler()
        >>> reads = sampler.sample_ising({"a": 1}, {("a", "b"): -1}, num_reads=10, seed=0)
        >>> float(reads.first.energy)
        -2.0
    """

    def __init__(self, device: Device = "auto") -> None:
        self.device = device

    @property
    def parameters(self) -> dict[str, list[str]]:
        """The options that `sample` takes."""
        return {name: [] for name in self.sample.__kwdefaults__ or ()}

    @property
    def properties(self) -> dict[str, Any]:
        """The shapes of schedule on offer."""
        return {"beta_schedule_options": tuple(SHAPES)}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        num_sweeps_per_beta: int = 1,
        beta_range: Sequence[float] | None = None,
        beta_schedule_type: str | None = None,
        beta_schedule: Any = None,
        initial_states: Any = None,
        initial_states_generator: str = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: str = "Metropolis",
        interrupt_function: Callable[[], object] | None = None,
        seed: int | None = None,
        seconds: float | None = None,
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Anneal independent reads. The options mean what they do in dwave-samplers.

        Args:
            bqm: The model.
            num_reads: The number of reads; by default, one for each initial state, or else one.
            num_sweeps: How often each variable is tried; 1,000 by default.
            num_sweeps_per_beta: The sweeps at each temperature.
            beta_range: The first and last inverse temperature. With neither this nor a schedule,
                the temperatures are those of `torchopt.anneal`, followed by a quench.
            beta_schedule_type: "geometric", "linear" or "custom".
            beta_schedule: The inverse temperatures of a custom schedule.
            initial_states: Samples to start from.
            initial_states_generator: How to start the other reads: "random", "tile" or "none".
            randomize_order: Whether to try variables at random, and not in turn.
            proposal_acceptance_criteria: It must be "Metropolis".
            interrupt_function: Called between launches. A true result stops all reads.
            seed: Makes the reads repeatable.
            seconds: Fits the cooling to this time. With `num_sweeps` too, the shorter decides.
            **unknown: Other options, which are ignored with a warning, as dimod asks.

        Returns:
            The last state of each read, with the range of temperatures and the seed in `info`.
        """
        self.remove_unknown_kwargs(**unknown)
        budget = Budget.of(seconds, 0, None, 1.0)
        clock, is_empty = Clock(budget), isinstance(bqm, dimod.BQM) and not bqm.num_variables
        problem = None if is_empty else QUBO(binary_quadratic(bqm))
        choose("acceptance", proposal_acceptance_criteria.lower(), {"metropolis": None})
        labels = problem.labels if problem else []
        given, reads = self._starts(
            bqm, labels, initial_states, initial_states_generator, num_reads
        )
        hold = whole_number("num_sweeps_per_beta", num_sweeps_per_beta, 1)
        has_length = seconds is None or num_sweeps is not None or beta_schedule is not None
        levels = _levels(num_sweeps, hold, beta_schedule, has_length)
        seed = resolve_seed(seed)
        if problem is None:
            return dimod.SampleSet.from_samples_bqm((np.empty((reads, 0)), []), bqm)

        problem.keeps_gibbs_measure = beta_range is not None or beta_schedule is not None
        round_steps = hold * problem.size
        budget = replace(budget, steps=levels * round_steps if has_length else None)
        request = Request(
            resolve_device(self.device),
            budget,
            reads,
            exact=bool(randomize_order),
            one_temperature=False,  # which rules out packed chains: they share random numbers
        )
        search = open_search(problem, request, may_use_cpu=self.device == "auto")
        run = Run(problem, search, budget, search.schedule, seed, initial=given, clock=clock)
        run.populate(reads, copy_initial=False)
        betas = _betas(run, levels, beta_range, beta_schedule_type, beta_schedule)
        for _ in _anneal(run, betas, round_steps):
            if interrupt_function and interrupt_function():
                break

        samples = run.model.decode(run.population.states).to(torch.int8).cpu().numpy()
        shape = "geometric" if beta_schedule is None else "custom"
        info = {
            "beta_range": betas[[0, -1]].tolist() if levels else beta_range,
            "beta_schedule_type": beta_schedule_type or shape,
            "seed": seed,
        }
        return dimod.SampleSet.from_samples_bqm((samples, labels), bqm, info=info)

    def _starts(
        self, bqm: Any, labels: Any, states: Any, generator: str, reads: int | None
    ) -> tuple[torch.Tensor | None, int]:
        """Return the given states in the order of the variables, and the number of reads."""
        choose("initial_states_generator", generator, dict.fromkeys(("random", "tile", "none")))
        reads = None if reads is None else whole_number("num_reads", reads, 1)
        if generator == "random" and (states is None or not len(dimod.as_samples(states)[0])):
            return None, reads or 1
        # Missing random states are left to the engine.
        filling: Any = ("none", None) if generator == "random" else (generator, reads)
        parsed = self.parse_initial_states(bqm, states, *filling).initial_states
        columns = [parsed.variables.index(variable) for variable in labels]
        given = parsed.record.sample[:reads, columns].astype(np.int64)
        return torch.from_numpy(given), reads or len(given)


def _levels(sweeps: int | None, hold: int, listed: Any, must_divide: bool) -> int:
    """Return the number of temperatures, each of which is held for `hold` sweeps."""
    if sweeps is None:
        sweeps = 1000 if listed is None else hold * len(listed)
    levels, left = divmod(whole_number("num_sweeps", sweeps, 0), hold)
    if left and must_divide:
        raise InputError(f"num_sweeps_per_beta ({hold}) must divide num_sweeps ({sweeps})")
    return levels


def _anneal(run: Run, betas: Floats, round_steps: int) -> Iterator[None]:
    """Anneal through the levels of `betas`, and yield after each launch."""
    remaining = torch.from_numpy(betas).reciprocal()[:, None]
    if run.budget.seconds is not None and len(betas):
        levels = remaining[:, 0].numpy()
        run.schedule = Custom(lambda progress: levels[round(progress * (len(levels) - 1))])
        cooling = Cooling.begin(run, run.budget.steps)
        while not cooling.done(run):
            cooling.advance(run)
            yield
        # The clock may have cut the last launch short of the coldest level.
        remaining = remaining[:0] if run.step == run.budget.steps else remaining[-1:]
        round_steps = run.model.sweep
    while len(remaining):
        count = max(1, run.steps_within() // round_steps)
        now, remaining = remaining[:count], remaining[count:]
        run.sweep(Plan(len(now) * round_steps, round_steps, now))
        yield


def _betas(run: Run, levels: int, span: Any, shape: str | None, listed: Any) -> Floats:
    """Return the inverse temperature of each level."""
    spacing = choose("beta_schedule_type", shape or "geometric", SHAPES)
    if listed is not None or spacing is None:
        if listed is None or shape not in (None, "custom"):
            raise InputError("beta_schedule and beta_schedule_type='custom' go together")
        return _checked("beta_schedule", listed, levels)
    if span is None:
        progress = np.linspace(0.0, 1.0, max(levels, 2))
        betas = 1 / run.schedule(progress, progress)
        if shape is not None:
            betas = spacing(betas[0], betas[-1], len(betas))
        tail = betas[-1 - levels // 10 :]
        head = betas[np.linspace(0, len(betas) - 1, len(betas) - len(tail)).astype(int)]
        betas = np.append(head, betas[-1] * np.geomspace(QUENCH, 1, len(tail))[::-1])
        return betas[len(betas) - levels :]
    first, last = _checked("beta_range", span, 2).clip(max=1e300)
    if spacing is np.geomspace and not (first and last):
        raise InputError("a geometric beta_range must be above 0; a linear one may hold 0")
    return spacing(first if levels > 1 else last, last, levels)


def _checked(name: str, given: Any, count: int) -> Floats:
    betas = as_numbers(name, given).astype(np.float64)
    if betas.shape != (count,):
        raise InputError(f"{name} must hold {count:,} numbers, not the shape {list(betas.shape)}")
    refuse_entries(name, betas, ~(betas >= 0), "a number, 0 or more")
    return betas
