"""A pipeline for Numba that compiles a device function only as far as LLVM's code.

Left to itself, Numba optimises each function with all that it calls and makes machine code of it.
Only kernels ever run, so that work would be done again at every level of calls, for nothing.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class LinkOnly(Compiler):
    """Compiles a function that kernels can link to, and that Python cannot call."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Library(JITCodeLibrary):
    @property
    def codegen(self) -> Any:
        """Return a stand-in, since there is no machine code to give an environment to."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
