"""A result holds what a run found, and why it ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchopt.annealing.driver import Driver
from torchopt.annealing.history import History
from torchopt.annealing.problem import Problem
from torchopt.annealing.runners_up import runners_up, solution_key
from torchopt.annealing.schedules import Schedule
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
    """The best solution of a run, and how the run went.

    Attributes:
        problem: The problem that was solved.
        value: The exact value of `solution`, by the problem's own function.
        violations: By how much `solution` breaks each constraint that it breaks.
        values: The value of each of `solutions`.
        stop_reason: "seconds", "steps", "evaluations", "target", "converged", "optimal",
            "callback" or "interrupted".
        seconds: The time that the run took, apart from compiling.
        steps: The proposals that each chain made.
        evaluations: The calls of a `Continuous` function, or else the proposals of all chains.
        chains: The most chains that ran at one time.
        seed: The seed that was used.
        device: The device that ran the search, such as "cpu" or "cuda:0".
        engine: "fused" or "tensor".
        strategy: The name of the strategy.
        schedule: The schedule with its temperatures filled in. Where they followed the run, it has
            the first and the last. It is None if no chains were annealed.
        history: Arrays `seconds`, `steps`, `best`, `mean`, `temperature` and `acceptance` over the
            run. Its `table()` is a DataFrame of them.
        details: Figures that are particular to the strategy or the engine, such as swap rates.
        advice: What the run would need, if it made too few moves to mean much; otherwise empty.
    """

    problem: Problem
    value: float
    violations: dict[str, float]
    values: Tensor
    stop_reason: str
    seconds: float
    steps: int
    evaluations: int
    chains: int
    seed: int
    device: str
    engine: str
    strategy: str
    schedule: Schedule | None
    history: History
    details: dict[str, Any]
    advice: str
    _solution: Tensor
    _decode: Callable[[], Tensor]

    @property
    def solution(self) -> Any:
        """The best solution: a tensor on the CPU, or a dict of them for named variables."""
        return self.problem.unpacked(self._solution)

    @property
    def solutions(self) -> Any:
        """Each chain's best solution, in the order of the chains."""
        return self.problem.unpacked(self._solutions)

    @cached_property
    def _solutions(self) -> Tensor:
        return self._decode()

    @property
    def feasible(self) -> bool:
        """Whether the solution meets all of the constraints."""
        return not self.violations

    @property
    def labelled(self) -> Any:
        """The solution under the problem's own names for its cities or variables."""
        return self.problem.labelled(self._solution)

    def best_distinct(self, count: int = 10) -> list[tuple[Any, float]]:
        """Find the best few different solutions.

        Chains that agree on the best of a discrete problem say nothing of the next best, so a short
        search for those is made now. Where all of several chains differ, these are their bests.

        Args:
            count: The most to return.

        Returns:
            Pairs of a solution and its exact value, the best first.
        """
        problem, count = self.problem, whole_number("count", count, 0)
        energies = problem.sign * self.values
        found = {solution_key(problem, self._solution): self._solution}
        for row in energies.argsort(stable=True).tolist():
            if len(found) >= count or not energies[row].isfinite():
                break
            found.setdefault(solution_key(problem, self._solutions[row]), self._solutions[row])
        known = torch.stack(list(found.values()))
        agree = len(energies) <= 2 or energies.isclose(energies.min(), 1e-12, 0).sum() > 1
        if count > 1 and agree and self.feasible and known.equal(known.double().round().to(known)):
            engine = "tensor" if self.engine == "tensor" else "auto"
            for solution in runners_up(problem, known, count, self.seed, engine):
                found.setdefault(solution_key(problem, solution), solution)
        valued = [(problem.unpacked(one), problem.evaluate(one)) for one in found.values()]
        return sorted(valued, key=lambda pair: problem.sign * pair[1])[:count]

    def plot(self) -> "Figure":
        """Draw the value, the temperature and the acceptance over the run, and any tour."""
        from torchopt.plots.annealing import plot_result

        return plot_result(self)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the solutions themselves, and not the model that decodes them."""
        return {**vars(self), "_solutions": self._solutions, "_decode": None}

    def __repr__(self) -> str:
        value = self.value if isinstance(self.value, int) else f"{self.value:.12g}"
        chains = f"{self.chains:,} chain{'s' * (self.chains != 1)}"
        broken = f", INFEASIBLE ({_listed(self.violations)})," if self.violations else ""
        return (
            f"<Result: {self.problem.quantity} {value}{broken} after {self.seconds:.3g} s, "
            f"{chains} on {self.device} ({self.strategy}), seed {self.seed}; "
            f"{self.advice or STOP_REASONS[self.stop_reason]}>"
        )


def gather_result(problem: Problem, driver: Driver, reason: str) -> Result:
    """Evaluate what `driver` found with the problem's own function, and report the best."""
    progress, outcome = driver.progress, driver.outcome(reason)
    solution, value, violations = _best_of(problem, outcome.candidates)
    if violations and progress.ranks.leads:
        notice(f"no feasible state was found; the best breaks {_listed(violations)}")
    if outcome.advice and progress.ranks.leads and reason == "seconds":  # not the user's count
        notice(outcome.advice)
    return Result(
        problem=problem,
        value=value,
        violations=violations,
        values=problem.sign * outcome.energies,
        stop_reason=reason,
        seconds=progress.clock(),
        steps=outcome.steps,
        evaluations=outcome.evaluations,
        chains=outcome.chains,
        seed=progress.seed,
        device=str(outcome.device),
        engine=outcome.engine,
        strategy=outcome.strategy,
        schedule=outcome.schedule,
        history=progress.history,
        details=outcome.details,
        advice=outcome.advice,
        _solution=solution,
        _decode=outcome.solutions,
    )


def _best_of(problem: Problem, solutions: list[Tensor]) -> tuple[Tensor, float, dict[str, float]]:
    """Return the least infeasible solution, with its value and violations. Value breaks ties."""
    ranked = []
    for solution in solutions:
        with torch.no_grad():
            value, amounts = problem.evaluate(solution), problem.violations(solution[None])
        if abs(value) < math.inf:
            broken = {name: float(amount) for name, amount in amounts.items() if amount > 0}
            ranked.append((solution, value, broken))
    if not ranked:
        raise InputError(problem.no_finite_value)
    return min(ranked, key=lambda entry: (sum(entry[2].values()), problem.sign * entry[1]))


def _listed(violations: dict[str, float]) -> str:
    return ", ".join(f"{name!r} by {amount:.6g}" for name, amount in violations.items())
