"""The loop behind `BayesOptimizer.run`: keep evaluations in flight, and record each as it ends."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack
from typing import Any

from torchopt.bayes.space import Point
from torchopt.runtime.errors import whole_number

_Finish = Callable[[Point, Any], None]


class _Inline(Executor):
    """Runs each call at once, in the caller's thread."""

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
    record: Callable[[Point, Any, float], None],
    executor: Executor | None,
    workers: int | None,
) -> None:
    """Evaluate points as workers come free, and call `record(point, result or error, seconds)`.

    Several `workers` without an `executor` are threads. When a worker process dies, nobody can say
    which call killed it, so each that was in flight is tried once more, alone, in a new pool.
    """
    starts: dict[int, float] = {}

    def start(point: Point) -> Point:
        starts[id(point)] = time.perf_counter()
        return point

    def finish(point: Point, result: Any) -> None:
        record(point, result, time.perf_counter() - starts.pop(id(point)))

    points = map(start, points)
    if workers is None:
        workers = 1 if executor is None else getattr(executor, "_max_workers", os.cpu_count())
    workers = whole_number("workers", workers, 1)
    with ExitStack() as own:
        if executor is None:
            executor = _Inline() if workers == 1 else ThreadPoolExecutor(workers)
            own.callback(executor.shutdown, wait=False)
        while lost := _keep_busy(function, points, finish, executor, workers):
            executor = own.enter_context(_renewed(executor, function))
            for point in lost:
                if _keep_busy(function, iter([point]), finish, executor, 1):
                    executor = own.enter_context(_renewed(executor, function))
                    finish(point, BrokenExecutor("the evaluation killed its worker, twice"))


def _keep_busy(
    function: Callable[..., Any],
    points: Iterator[Point],
    finish: _Finish,
    executor: Executor,
    workers: int,
) -> list[Point]:
    """Submit points until they run out or the pool breaks, and return those that it lost."""
    calls = _Calls(executor, finish)
    try:
        while not calls.lost and (point := next(points, None)) is not None:
            calls.submit(function, point)
            if len(calls.running) >= workers:
                wait(calls.running, return_when=FIRST_COMPLETED)
            calls.collect()
        while calls.running:
            wait(calls.running, return_when=FIRST_COMPLETED)
            calls.collect()
    finally:
        calls.running = {call: point for call, point in calls.running.items() if not call.cancel()}
        calls.collect()
    return calls.lost


class _Calls:
    """The calls that an executor is `running`, and the points that it `lost` to a dead worker."""

    def __init__(self, executor: Executor, finish: _Finish) -> None:
        self.running: dict[Future[Any], Point] = {}
        self.lost: list[Point] = []
        self._executor, self._finish = executor, finish
        self._dead_worker = BrokenExecutor if isinstance(executor, ProcessPoolExecutor) else ()

    def submit(self, function: Callable[..., Any], point: Point) -> None:
        try:
            self.running[self._executor.submit(function, **point)] = point
        except self._dead_worker:
            self.lost.append(point)

    def collect(self) -> None:
        """Record every finished call, even if one of them stops the run."""
        for call in [call for call in self.running if call.done()]:
            try:
                self._record(call, self.running.pop(call))
            except BaseException:
                self.collect()
                raise

    def _record(self, call: Future[Any], point: Point) -> None:
        error = call.exception()
        if isinstance(error, self._dead_worker):
            self.lost.append(point)
        elif isinstance(error, BrokenExecutor) or not isinstance(error, Exception | None):
            raise error  # it says nothing about the point, which stays pending
        else:
            self._finish(point, call.result() if error is None else error)


def _renewed(broken: Any, function: Callable[..., Any]) -> Executor:
    """Start a new process pool with the settings of a broken one.

    It raises if the pool cannot even load the function, since no point is then to blame.
    """
    settings = broken._max_workers, broken._mp_context, broken._initializer, broken._initargs
    pool = ProcessPoolExecutor(*settings, max_tasks_per_child=broken._max_tasks_per_child)
    pool.submit(callable, function).result()
    return pool
