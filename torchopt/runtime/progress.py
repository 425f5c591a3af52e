"""Messages and progress bars, all on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache


def notice(message: str) -> None:
    """Print one line for the user, on standard error."""
    print(f"torchopt: {message}", file=sys.stderr, flush=True)


notice_once = cache(notice)


@contextmanager
def progress_bar(title: str, enabled: bool | None) -> Iterator[Callable[[float, str], None]]:
    """Yield `update(fraction done, status)`. With `enabled=None`, only a terminal gets a bar."""
    if not (sys.stderr.isatty() if enabled is None else enabled):
        yield lambda fraction, status: None
        return

    from rich import console, progress

    with progress.Progress(
        progress.TextColumn(title, markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        refresh_per_second=5,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda fraction, status: bar.update(task, completed=fraction, description=status)
