"""What a checkpoint asks of a strategy or a stepper."""

from typing import Any, ClassVar

State = dict[str, Any]  # of tensors, of anything that JSON holds, and of further dicts and lists


class Resumable:
    """Something whose progress a checkpoint keeps, under names that it chooses.

    Those names are the file's format. Raise `state_version` when they or their meaning change.
    An older state is then not restored, and the search goes on from the saved chains as if it
    began there, with what is left of the budget.
    """

    state_version: ClassVar[int] = 1

    def state(self) -> State:
        """Return what must be kept for the run to go on exactly."""
        return {}

    def restore(self, state: State) -> None:
        """Take up `state`, whose tensors are on the CPU. A strategy has already been started."""
