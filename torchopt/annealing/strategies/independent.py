"""Independent chains never exchange states."""

from dataclasses import asdict, dataclass

from torchopt.annealing.cooling import Cooling
from torchopt.annealing.resumable import State
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.annealing.strategies.stalls import Stalls

STAGES = 32  # of a cooling with no thermostat. Each takes a launch, and adds a record

# A run with no budget.
SHORT_STAGES = 16
FIRST_SWEEPS = 16  # of its first cooling, at least
FIRST_LAUNCHES = 60  # in its first cooling, at least; shorter tries would stall by chance
GROWTH = 4  # from one cooling's steps to the next's


@dataclass
class Independent(Strategy):
    """Cool every chain once over the whole budget, with no exchange of states.

    With no budget the chains cool again and again, each time for longer, until that stops helping
    even from a higher temperature.

    Args:
        exact: Use the symmetric moves whose law `torchopt.markov` computes.
    """

    exact: bool = False
    name = "independent"

    def start(self, run: Run, chains: int | None) -> None:
        run.populate(chains or run.default_chains(), cools=True)
        self.stalls = Stalls()
        first_steps = max(FIRST_SWEEPS * run.model.sweep, FIRST_LAUNCHES * run.steps_within())
        self.cooling = Cooling.begin(run, first_steps if run.budget.open_ended else run.steps_left)

    def advance(self, run: Run) -> None:
        self._cool(run)
        if run.budget.open_ended and self.cooling.steps and self.cooling.done(run):
            self._reheat(run, self.cooling.steps)

    def stop_reason(self, run: Run) -> str | None:
        patience = 5 if run.budget.has_target else 2  # so the last try was a hotter one
        return "converged" if self.stalls.count >= patience else super().stop_reason(run)

    def state(self) -> State:
        return {"cooling": self.cooling.state(), "stalls": asdict(self.stalls)}

    def restore(self, state: State) -> None:
        self.cooling = Cooling.restored(state["cooling"])
        self.stalls = Stalls(**state["stalls"])

    def _cool(self, run: Run) -> None:
        self.cooling.advance(run, SHORT_STAGES if run.budget.open_ended else STAGES)

    def _reheat(self, run: Run, steps: int) -> None:
        self.stalls.judge(run)
        next_seconds = GROWTH * (run.elapsed - self.cooling.start)
        last = 2 * next_seconds > run.seconds_left
        self.cooling = Cooling.begin(run, None if last else GROWTH * steps, heat=self.stalls.heat)
