"""A pipeline for Numba that compiles a device function only as far as LLVM's code.

Left to itself, Numba optimises each function with all that it calls and makes machine code of it.
Only kernels ever run, so that work would be done again at every level of calls, for nothing.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import parse_bitcode
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, compile_result
from numba.core.environment import Environment


class LinkOnly(Compiler):
    """Compiles a function that kernels can link to, and that Python cannot call."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def to_bitcode(compiled: Any) -> Any:
    """Return all that must be stored of such a function."""
    described = compiled.fndesc
    described.typemap = described.calltypes = None  # these are large, and not needed again
    return compiled.library._final_module.as_bitcode(), described, compiled.signature


def from_bitcode(context: Any, stored: Any) -> Any:
    """Rebuild a function from what `to_bitcode` gave."""
    bitcode, described, signature = stored
    library = _Library(context.codegen(), described.qualname)
    library._final_module = parse_bitcode(bitcode)
    library._finalize_final_module()
    entry_point = context.get_executable(library, described, Environment.from_fndesc(described))
    return compile_result(
        target_context=context,
        entry_point=entry_point,
        signature=signature,
        fndesc=described,
        library=library,
        objectmode=False,
        lifted=(),
    )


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
