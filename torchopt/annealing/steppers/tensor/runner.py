"""Chooses the fastest safe way to make a step: eager, compiled, or from a CUDA graph."""

from functools import partial
from types import FunctionType
from typing import Any

import torch

from torchopt.annealing.steppers.tensor.graphs import (
    UnreplayableError,
    Work,
    capture,
    operations,
    require_replayable,
)
from torchopt.annealing.steppers.tensor.metropolis import Chains, Decide, decide, step
from torchopt.annealing.steppers.tensor.model import TensorModel
from torchopt.kernels.clock import compile_clock
from torchopt.runtime.progress import notice


class StepRunner:
    """Compiles and captures a model's step where it can, and says so where it cannot."""

    def __init__(self, model: TensorModel, compile: bool) -> None:
        self.model = model
        self.generator = torch.Generator(model.device)
        self._may_capture = model.device.type == "cuda"
        self._decide: Decide = _compiled_decide() if compile else decide
        self._compiled_for: set[tuple[int, bool]] = set()
        self._replay: Work | None = None
        self._captured: Any = None  # all that the graph took for granted

    @property
    def is_compiled(self) -> bool:
        return self._decide is not decide

    @property
    def replays(self) -> bool:
        return self._replay is not None

    def prepare(self, chains: Chains, adapt: bool) -> Work:
        """Return a function that steps `chains` once. Ask again after any user code has run."""
        if self.is_compiled and (len(chains.states), adapt) not in self._compiled_for:
            self._compile(chains, adapt)
        work = partial(step, self.model, chains, self.generator, adapt, self._decide)
        if not self._may_capture:
            return work
        model, rehearse = self.model, partial(self._rehearse, chains, adapt)
        try:
            # New chains, or a change to what the step reads, need a new graph.
            if self._replay is None or operations(rehearse, model.device) != self._captured:
                self._replay = None  # this frees the old graph's memory
                require_replayable(rehearse, model.foreign, model.device)
                self._replay = capture(work, partial(rehearse, self._decide), self.generator)
                self._captured = operations(rehearse, model.device)
        except UnreplayableError as error:
            notice(f"running without CUDA graphs, which is slower: the step {error}")
            self._may_capture, self._replay = False, None
        return self._replay or work

    def _rehearse(self, chains: Chains, adapt: bool, decide: Decide = decide) -> None:
        """Make a step that leaves the run's chains and random numbers alone."""
        step(self.model, chains.copy(), torch.Generator(self.model.device), adapt, decide)

    def _compile(self, chains: Chains, adapt: bool) -> None:
        self._compiled_for.add((len(chains.states), adapt))
        try:
            with compile_clock.running():
                self._rehearse(chains, adapt, self._decide)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(error).strip().partition("\n")[0]
            notice(f"running without torch.compile, which failed: {cause}")
            self._decide = decide


def _compiled_decide() -> Decide:
    """Compile a private copy of `decide`, since Dynamo gives up on code after eight variants."""
    twin = FunctionType(decide.__code__.replace(), decide.__globals__)
    with compile_clock.running():
        return torch.compile(twin, dynamic=False)
