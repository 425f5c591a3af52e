"""SciPy's `milp`, without a debugging line that its HiGHS prints and no option stops."""

import ctypes
import os
import tempfile
import threading
from typing import Any

from scipy.optimize import milp

_DEBUGGING = b"HighsMipSolverData::"
_STDOUT = 1
_one_at_a_time = threading.Lock()


def quiet_milp(*arguments: Any, **options: Any) -> Any:
    """Call `milp`. What other threads write to standard output meanwhile is passed on after it."""
    c_library = ctypes.CDLL(None if os.name == "posix" else "ucrtbase")
    with (
        _one_at_a_time,
        tempfile.TemporaryFile() as caught,
        os.fdopen(os.dup(_STDOUT), "wb") as real,
    ):
        os.dup2(caught.fileno(), _STDOUT)
        try:
            return milp(*arguments, **options)
        finally:
            c_library.fflush(None)
            os.dup2(real.fileno(), _STDOUT)
            caught.seek(0)
            real.writelines(line for line in caught if not line.startswith(_DEBUGGING))
