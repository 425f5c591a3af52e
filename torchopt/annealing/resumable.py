"""Strategies and steppers implement `Resumable`, so that a checkpoint can save them."""

from typing import Any, ClassVar

State = dict[str, Any]  # of tensors, of anything that JSON holds, and of further dicts and lists


class Resumable:
    """Saves its progress as a dict for a checkpoint, and restores it from one.

    Those names are the file's format. Raise `state_version` when they or their meaning change.
    An older state is then not restored, and the search goes on from the saved chains as if it
    began there, with what is left of the budget.
    """

    state_version: ClassVar[int] = 1

    def state(self) -> State:
        """Return what must be kept for the run to go on exactly."""
        return {}

    def restore(self, state: State) -> None:
        """Go on from a saved `state`, whose tensors are on the CPU. `start` has been called."""
