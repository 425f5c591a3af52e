"""The error of a function that cannot be compiled, and how the user's own code is told apart."""

import os
import sysconfig
from pathlib import Path

LIBRARIES = (  # the folders of code that is not the user's
    *(sysconfig.get_path(name) for name in ("purelib", "stdlib")),
    f"{Path(__file__).parents[1]}{os.sep}",
)


class NotCompilableError(Exception):
    """A function cannot be compiled. The message completes "it is not compiled, because"."""
