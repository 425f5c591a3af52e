"""A stand-in for CUDA graphs on the CPU: it replays operations on the tensors that it recorded."""

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func._schema.is_mutable:
            target = kwargs.get("out", args[0])
            self.overwritten.append((target, target.clone()))
        result = func(*args, **kwargs)
        if not func.is_view:
            self.calls.append((func, args, kwargs, result))
        return result

    def replay(self):
        for func, args, kwargs, recorded in self.calls:
            result = func(*args, **kwargs)
            if not func._schema.is_mutable:
                for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                    old.copy_(new)


def capture(work, rehearse, generator):
    state = generator.get_state()
    with Recording() as recording:
        work()
    for tensor, earlier in reversed(recording.overwritten):  # capturing runs nothing
        tensor.copy_(earlier)
    generator.set_state(state)
    return recording.replay
