"""What a checkpoint asks of a strategy or an engine."""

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
        return {name: _plain(getattr(self, name)) for name in getattr(self, "saved", ())}

    def restore(self, state: State) -> None:
        """Take up `state`, whose tensors are on the CPU. A strategy has already been started."""
        for name, value in state.items():
            setattr(self, name, _like(getattr(self, name), value, getattr(self, "device", "cpu")))


def _plain(value: Any) -> Any:
    return dict(vars(value)) if hasattr(value, "__dataclass_fields__") else value


def _like(current: Any, saved: Any, device: Any) -> Any:
    if hasattr(current, "__dataclass_fields__"):
        return type(current)(**saved)
    if isinstance(saved, dict):
        return {name: _like(None, part, device) for name, part in saved.items()}
    return saved.to(device) if hasattr(saved, "to") else saved
