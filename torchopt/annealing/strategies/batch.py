"""Batch annealing (T. Breton, "Recuit simulé et chaînes de Markov")."""

from dataclasses import dataclass

from torchopt.annealing.cooling import STAGES, Cooling
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.runtime.errors import whole_number


@dataclass
class Batch(Strategy):
    """Anneal each chain several times in a row.

    After each, its output is compared with a fresh start, and the next begins from the better.

    Args:
        runs: The number of anneals. They share the budget equally.
    """

    runs: int = 8
    name = "batch"

    def __post_init__(self) -> None:
        self.runs = whole_number("runs", self.runs, 1)

    def start(self, run: Run, chains: int | None) -> None:
        run.populate(chains or run.default_chains(), cools=True)
        self.begun = 0
        self._begin(run)

    def advance(self, run: Run) -> None:
        if self.cooling.done(run):
            self._restart_from_the_better(run)
            self._begin(run)
        self.cooling.advance(run, max(STAGES // self.runs, 4))

    def state(self) -> State:
        return {"cooling": self.cooling.state(), "begun": self.begun}

    def restore(self, state: State) -> None:
        self.cooling, self.begun = Cooling.restored(state["cooling"]), state["begun"]

    def _begin(self, run: Run) -> None:
        left = max(self.runs - self.begun, 1)
        self.begun += 1
        steps = run.steps_left and -(-run.steps_left // left)
        self.cooling = Cooling.begin(run, steps, run.elapsed + run.seconds_left / left)

    def _restart_from_the_better(self, run: Run) -> None:
        run.settle()
        population = run.population
        fresh = run.fresh_starts(population.chains)
        energies = run.model.energies(fresh)
        population.assign(fresh, energies, where=energies < population.energies)
        population.keep_best(run.step, run.budget.target)
