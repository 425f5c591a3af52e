"""The entry point: gathers the commands and turns bad input into one line."""

import pkgutil
import sys
from importlib import import_module

import typer

from torchopt.cli import commands
from torchopt.runtime.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help answers in a third of the time
)


@app.callback()
def torchopt() -> None:
    """Global optimisation: simulated annealing and two-step Bayesian optimisation."""


for _, name, _ in pkgutil.iter_modules(commands.__path__):
    app.command(name)(getattr(import_module(f"{commands.__name__}.{name}"), name))


def main() -> None:
    try:
        app(prog_name="torchopt")
    except (InputError, OSError) as error:
        print(f"torchopt: {error}", file=sys.stderr)
        sys.exit(2)
