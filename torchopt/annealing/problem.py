"""`Problem` is the interface between `anneal` and each kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor

from torchopt.annealing.driver import Driver, Options
from torchopt.annealing.search import Request, Search
from torchopt.runtime.errors import InputError


class Problem(ABC):
    """Something to optimise. It checks and evaluates solutions, and describes its own search.

    Inside the package a solution is always one tensor, and several are `[count, ...]`.

    Attributes:
        name: What the user calls the instance.
        quantity: What its value is called, such as "tour length".
        maximize: Whether higher values are better.
        no_finite_value: The error message for a run that met only forbidden states.
        evaluation_seconds: The time that `evaluate` takes, where that is not negligible.
    """

    name: str = ""
    quantity: str = "energy"
    maximize: bool = False
    no_finite_value: str = "no state with a finite energy was found"
    evaluation_seconds: float = 0.0

    @abstractmethod
    def evaluate(self, solution: Any) -> float:
        """Return the exact value of one solution.

        Args:
            solution: A result's `solution` or `labelled`, or anything of the same form.
        """

    @abstractmethod
    def as_solutions(self, given: Any) -> Tensor:
        """Check one solution or several, and return them as `[count, ...]`."""

    def one_solution(self, given: Any) -> Tensor:
        """Check that `given` is exactly one solution, and return it as a tensor."""
        if len(solutions := self.as_solutions(given)) > 1:
            raise InputError(f"evaluate takes one solution, not {len(solutions)}")
        return solutions[0]

    @abstractmethod
    def search(self, request: Request) -> Search:
        """Describe how to anneal this problem in the run that `request` describes."""

    def driver(self, options: Options, annealer: Callable[[Options], Driver]) -> Driver:
        """Return the method that `anneal` runs: by default `annealer`, which runs `search`."""
        return annealer(options)

    def sweep_steps(self) -> int:
        """Return about how many proposals try each part of a state once, to space out draws."""
        return 1

    def obvious_optimum(self) -> Tensor | None:
        """Return an optimal solution, if the instance is so simple that it needs no search."""
        return None

    def all_solutions(self) -> Tensor:
        """List every solution that the exact moves can reach, for a small instance."""
        raise NotImplementedError

    def log_solution_count(self) -> float | None:
        """Return the log of the number of solutions, or of their volume, if that is known."""
        return None

    def canonical(self, solution: Tensor) -> Tensor:
        """Return a solution in a standard form, so that equivalent solutions compare equal."""
        return solution

    def facts(self) -> dict[str, str]:
        """Say how the input was understood, for a command's summary."""
        return {}

    def unpacked(self, solutions: Tensor) -> Any:
        """Return solutions, with any leading dimensions, in the form in which a user gets them."""
        return solutions

    def observable(self, function: Callable[..., Any]) -> Callable[[Tensor], Any]:
        """Return a user's observable as a function of solutions `[chains, ...]`."""
        return function

    def labelled(self, solution: Tensor) -> Any:
        """Return `solution` under the user's own names. `evaluate` and `initial` take it back.

        Args:
            solution: A tensor, such as a result's `solution`.
        """
        return solution.tolist()

    def contents(self) -> tuple[Any, ...]:
        """Return the arrays and plain values that define the instance.

        Stored checkpoints hold their checksum, so what they are for a given input must not change.
        """
        return ()

    def code(self) -> dict[str, Any]:
        """Return the user's functions and their arguments, which a checkpoint checks for edits."""
        return {}

    def violations(self, solutions: Tensor) -> dict[str, Tensor]:
        """Return by how much each solution breaks each constraint, as float64 `[count]`."""
        return {}

    @property
    def sign(self) -> float:
        """The factor that turns a value into an energy, and back."""
        return -1.0 if self.maximize else 1.0


def require_problem(given: Any) -> None:
    """Refuse anything that is not a `Problem`."""
    if not isinstance(given, Problem):
        kind = type(given).__name__
        raise InputError(f"expected a problem such as TSP, QUBO or Energy, not a {kind}")
