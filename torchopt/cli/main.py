"""The entry point gathers the commands, and turns an error of input into one line."""

import atexit
import gc
import pkgutil
import re
import sys
from importlib import import_module

import typer

from torchopt.cli import commands
from torchopt.runtime.errors import InputError
from torchopt.runtime.progress import notice

OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|bad_alloc")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help answers in a third of the time
)


@app.callback()
def torchopt() -> None:
    """Global optimisation: simulated annealing, and Bayesian optimisation that looks ahead."""


for name in (module.name for module in pkgutil.iter_modules(commands.__path__)):
    app.command(name)(getattr(import_module(f"{commands.__name__}.{name}"), name))


def main() -> None:
    # PyTorch and Numba import a million lasting objects. Searching them for cycles again and
    # again, and once more at the exit, would add most of a second to every command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="torchopt")
    except InputError as error:
        notice(str(error))
        sys.exit(2)
    except OSError as error:
        notice(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:  # PyTorch's is a RuntimeError
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        notice("out of memory; ask for less at once, such as fewer chains, or allow more memory")
        sys.exit(2)
