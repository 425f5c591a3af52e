"""The error of a function that cannot be compiled, and how the user's own code is told apart."""

import os
import sysconfig
import traceback
from pathlib import Path

LIBRARIES = (  # the folders of code that is not the user's
    *(sysconfig.get_path(name) for name in ("purelib", "stdlib")),
    f"{Path(__file__).parents[1]}{os.sep}",
)


class NotCompilableError(Exception):
    """A function cannot be compiled. The message completes "it is not compiled, because"."""


def users_frame(error: Exception) -> tuple[str, str]:
    """Return the innermost of the user's functions that raised an error, and " at file, line"."""
    frames = traceback.extract_tb(error.__traceback__)
    for frame in reversed(frames):
        if not frame.filename.startswith(LIBRARIES):
            return frame.name, f" at {Path(frame.filename).name}, line {frame.lineno}"
    return "", ""
