"""Ctrl-C and SIGTERM end a run between two launches, when its state can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torchopt.annealing.driver import Progress


@contextmanager
def stopping_on_signals(run: Progress, *, also_terminate: bool) -> Iterator[None]:
    """Ask `run` to stop at Ctrl-C, and raise at a second one. SIGTERM is delivered on leaving.

    Handlers belong to the main thread, and one that the caller set for SIGINT is left alone.
    """
    numbers = [signal.SIGTERM] if also_terminate else []
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        numbers.append(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread():
        numbers = []

    def note(number: int, _: object) -> None:
        if number == run.signal == signal.SIGINT:
            raise KeyboardInterrupt
        run.signal = number

    earlier = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if run.signal == signal.SIGTERM:
        signal.raise_signal(signal.SIGTERM)
