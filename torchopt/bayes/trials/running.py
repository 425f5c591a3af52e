"""The loop behind `BayesOptimizer.run`: keep evaluations in flight, and record each as it ends."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any

from torchopt.bayes.space import Point


class Inline(Executor):
    """Runs each call at once, in the caller's thread."""

    _max_workers = 1

    def submit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


def evaluate(
    function: Callable[..., Any],
    points: Iterator[Point],
    record: Callable[[Point, Any], None],
    executor: Executor,
    workers: int,
) -> None:
    """Call `record(point, the result or the exception)`; draw points as workers come free."""
    flying: dict[Future[Any], Point] = {}

    def collect() -> None:
        """Record every finished call, even if one of them stops the run."""
        for future in [future for future in flying if future.done()]:
            point = flying.pop(future)
            try:
                error = future.exception()
                # An interrupt or a dead worker says nothing about the point, which stays pending.
                if isinstance(error, BrokenExecutor) or not isinstance(error, Exception | None):
                    raise error
                record(point, future.result() if error is None else error)
            except BaseException:
                collect()
                raise

    try:
        for point in points:
            flying[executor.submit(function, **point)] = point
            if len(flying) >= workers:
                wait(flying, return_when=FIRST_COMPLETED)
            collect()
        while flying:
            wait(flying, return_when=FIRST_COMPLETED)
            collect()
    finally:
        flying = {future: point for future, point in flying.items() if not future.cancel()}
        collect()
