"""What a run found, and why it ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.history import History
from torchopt.annealing.problem import Model, Problem
from torchopt.annealing.run import Run
from torchopt.annealing.runners_up import runners_up, solution_key
from torchopt.annealing.schedules import Schedule
from torchopt.annealing.strategies.base import Strategy
from torchopt.runtime.errors import InputError, whole_number
from torchopt.runtime.progress import notice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STOP_REASONS = {
    "seconds": "the time ran out; more may help",
    "steps": "the steps ran out; more may help",
    "evaluations": "the evaluations ran out; more may help",
    "target": "the target was reached",
    "converged": "longer searches had stopped helping; give seconds= to go on regardless",
    "optimal": "no search was needed",
    "callback": "the callback asked to stop",
    "interrupted": "the run was interrupted",
}


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    problem: Problem
    solution: Tensor  # the best, on the CPU
    value: float  # its exact value
    violations: dict[str, float]  # by how much it breaks each constraint that it breaks
    values: Tensor  # of `solutions`
    stop_reason: str  # a key of STOP_REASONS
    seconds: float
    steps: int  # proposals a chain
    evaluations: int  # over all chains: of a `Continuous` function, and otherwise proposals
    chains: int  # the most at one time
    seed: int
    device: str
    engine: str
    strategy: str
    schedule: Schedule  # with the temperatures that were used
    history: History
    details: dict[str, Any]  # figures particular to the strategy or the engine
    _decode: Callable[[], Tensor]

    @cached_property
    def solutions(self) -> Tensor:
        """Each chain's best, in their order. They are decoded on first use."""
        return self._decode()

    @property
    def feasible(self) -> bool:
        return not self.violations

    @property
    def labelled(self) -> Any:
        """The solution under the problem's own names for its cities or variables."""
        return self.problem.labelled(self.solution)

    def best_distinct(self, count: int = 10) -> list[tuple[Tensor, float]]:
        """Up to `count` different solutions with their exact values, the best first.

        Chains that agree on the best of a discrete problem say nothing of the next best, so a short
        search for those is made now. Where all of several chains differ, these are their bests.
        """
        problem, count = self.problem, whole_number("count", count, 0)
        energies = problem.sign * self.values
        found = {solution_key(problem, self.solution): self.solution}
        for row in energies.argsort(stable=True).tolist():
            if len(found) >= count or not energies[row].isfinite():
                break
            found.setdefault(solution_key(problem, self.solutions[row]), self.solutions[row])
        known = torch.stack(list(found.values()))
        agree = len(energies) <= 2 or energies.isclose(energies.min(), 1e-12, 0).sum() > 1
        if count > 1 and agree and self.feasible and known.equal(known.double().round().to(known)):
            engine = "tensor" if self.engine == "tensor" else "auto"
            for solution in runners_up(problem, known, count, self.seed, engine):
                found.setdefault(solution_key(problem, solution), solution)
        valued = [(solution, problem.evaluate(solution)) for solution in found.values()]
        return sorted(valued, key=lambda pair: problem.sign * pair[1])[:count]

    def plot(self) -> "Figure":
        """The solution, where it can be drawn, and the energy, temperature and acceptance."""
        from torchopt.plots.annealing import plot_result

        return plot_result(self)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the solutions, and not the model that decodes them."""
        return {**vars(self), "solutions": self.solutions, "_decode": None}

    def __repr__(self) -> str:
        value = self.value if isinstance(self.value, int) else f"{self.value:.12g}"
        chains = f"{self.chains:,} chain{'s' * (self.chains != 1)}"
        broken = f", INFEASIBLE ({_listed(self.violations)})," if self.violations else ""
        return (
            f"<Result: {self.problem.quantity} {value}{broken} after {self.seconds:.3g} s, "
            f"{chains} on {self.device} ({self.strategy}), seed {self.seed}; "
            f"{STOP_REASONS[self.stop_reason]}>"
        )


def gather_result(run: Run, strategy: Strategy, reason: str, initial: Tensor | None) -> Result:
    problem, population, gather = run.problem, run.population, run.ranks.concatenate
    energies = gather(population.best_energies).cpu()
    steps = gather(population.best_steps).cpu().numpy()
    states = gather(population.best_states)
    decode = partial(_decoded, run.model, states.cpu(), run.engine.device)
    # Of those that reached the target, the first to do so wins, however long the launch went on.
    row = int(np.lexsort((energies.numpy(), steps, energies.clamp(run.budget.target).numpy()))[0])
    if energies[row] == math.inf:  # then each row holds the state that broke the least
        row = _least_violating(problem, decode())
    candidates = [run.model.decode(states[row : row + 1])[0].cpu().clone()]
    if initial is not None and run.initial is not None:  # a model need not hold it exactly
        starts = run.model.energies(run.initial)
        start = _least_violating(problem, initial) if starts.isinf().all() else starts.argmin()
        candidates.append(initial[int(start)].cpu().clone())
    solution, value, violations = _best_of(problem, candidates)
    if violations and run.ranks.leads:
        notice(f"no feasible state was found; the best breaks {_listed(violations)}")
    counts = run.ranks.all_gather(getattr(run.engine, "evaluations", None))
    counted = sum(filter(None, counts)) + len(candidates)
    return Result(
        problem=problem,
        solution=solution,
        value=value,
        violations=violations,
        values=problem.sign * energies,
        stop_reason=reason,
        seconds=run.clock(),
        steps=int(steps[row]) if reason == "target" else run.step,
        evaluations=run.step * run.most_chains if None in counts else counted,
        chains=run.most_chains,
        seed=run.seed,
        device=str(run.engine.device),
        engine=run.engine.name,
        strategy=strategy.name,
        schedule=strategy.schedule_used(run),
        history=run.history,
        _decode=decode,
        details=run.engine.details(run.ranks) | strategy.details(run),
    )


def _best_of(problem: Problem, solutions: list[Tensor]) -> tuple[Tensor, float, dict[str, float]]:
    """The one that breaks the least and then has the best value, with both."""
    ranked = []
    for solution in solutions:
        with torch.no_grad():
            value, amounts = problem.evaluate(solution), problem.violations(solution[None])
        if problem.sign * value < math.inf:
            broken = {name: float(amount) for name, amount in amounts.items() if amount > 0}
            ranked.append((solution, value, broken))
    if not ranked:
        raise InputError(problem.no_finite_value)
    return min(ranked, key=lambda entry: (sum(entry[2].values()), problem.sign * entry[1]))


def _least_violating(problem: Problem, solutions: Tensor) -> int:
    return int(torch.as_tensor(sum(problem.violations(solutions).values())).argmin())


def _listed(violations: dict[str, float]) -> str:
    return ", ".join(f"{name!r} by {amount:.6g}" for name, amount in violations.items())


def _decoded(model: Model, states: Tensor, device: torch.device) -> Tensor:
    rows = max(1, 2**22 // max(states[0].numel(), 1))  # at a time, to bound the memory
    return torch.cat([model.decode(some.to(device)).cpu() for some in states.split(rows)])
