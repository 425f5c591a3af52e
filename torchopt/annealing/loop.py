"""The loop: advance the strategy until there is a reason to stop."""

from collections.abc import Callable

from torchopt.annealing.checkpoint.checkpointer import Checkpointer
from torchopt.annealing.history import Record
from torchopt.annealing.run import Run
from torchopt.annealing.strategies.base import Strategy
from torchopt.runtime.progress import progress_bar

Callback = Callable[[Record], object]


def search(
    run: Run,
    strategy: Strategy,
    checkpoint: Checkpointer | None,
    callback: Callback | None,
    progress: bool | None,
) -> str:
    """Return the reason for stopping."""
    problem = run.problem
    with progress_bar(problem.name or "annealing", run.ranks.leads and progress) as show:
        while not (reason := _stop_reason(run, strategy)):
            strategy.advance(run)
            latest = run.history.records[-1]
            fraction = run.budget.fraction(run.step, run.elapsed)
            show(fraction, f"best {problem.quantity} {latest.best:.10g}")
            if checkpoint:
                checkpoint.save_if_due(run, strategy)
            if callback and any(run.ranks.all_gather(_says_stop(callback(latest)))):
                reason = "callback"
                break
    if checkpoint:
        checkpoint.save(run, strategy)
    return reason


def _says_stop(answer: object) -> bool:
    """True, also as NumPy or PyTorch gives it. What a `write` or the like returns is no answer."""
    return answer is True or (str(getattr(answer, "dtype", "")).endswith("bool") and bool(answer))


def _stop_reason(run: Run, strategy: Strategy) -> str | None:
    budget = run.budget
    if budget.has_target and run.best_energy <= budget.target:
        run.settle()  # summed differences only seem to have reached it
        run.record()
        if run.best_energy <= budget.target:
            return "target"
    if run.interrupted:
        return "interrupted"
    if budget.steps == 0:
        return "steps"
    return strategy.stop_reason(run) or ("seconds" if run.seconds_left <= 0 else None)
