"""The loop: advance a driver until there is a reason to stop."""

from collections.abc import Callable

from torchopt.annealing.checkpoint.checkpointer import Checkpointer
from torchopt.annealing.driver import Driver
from torchopt.annealing.history import Record
from torchopt.annealing.problem import Problem
from torchopt.runtime.progress import progress_bar

Callback = Callable[[Record], object]


def run_to_end(
    problem: Problem,
    driver: Driver,
    checkpoint: Checkpointer | None,
    callback: Callback | None,
    show_bar: bool | None,
) -> str:
    """Advance `driver`, saving and calling back as it goes, and return the reason for stopping."""
    progress, ranks = driver.progress, driver.progress.ranks
    with progress_bar(problem.name or "annealing", ranks.leads and show_bar) as show:
        while not (reason := _stop_reason(driver)):
            driver.advance()
            latest = progress.history.records[-1]
            fraction = progress.budget.fraction(progress.step, progress.elapsed)
            show(fraction, f"best {problem.quantity} {latest.best:.10g}")
            if checkpoint:
                checkpoint.save_if_due(driver)
            if callback and any(ranks.all_gather(_says_stop(callback(latest)))):
                reason = "callback"
                break
    if checkpoint:
        checkpoint.save(driver)
    if reason in ("seconds", "steps", "converged") and progress.budget.steps != 0:
        driver.finish()
    return "evaluations" if reason == "steps" and progress.budget.evaluations else reason


def _says_stop(answer: object) -> bool:
    """Return whether a callback's answer is a true boolean. A count, as from `write`, is not."""
    return answer is True or (str(getattr(answer, "dtype", "")).endswith("bool") and bool(answer))


def _stop_reason(driver: Driver) -> str | None:
    progress, budget = driver.progress, driver.progress.budget
    if budget.has_target and progress.best_energy <= budget.target:
        driver.settle()  # summed differences may only seem to have reached it
        if progress.best_energy <= budget.target:
            return "target"
    if progress.interrupted:
        return "interrupted"
    return "steps" if budget.steps == 0 else driver.stop_reason()
