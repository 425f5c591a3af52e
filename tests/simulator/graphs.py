"""A simulated CUDA graph records operations on their tensors, and replays them without Python."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulator.tensors import tensors_in, thread


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls, self._overwritten, self._generators = [], [], {}

    def register_generator_state(self, generator):
        pass

    def capture_begin(self, **options):
        thread.is_capturing = True
        self.__enter__()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        for k, parameter in enumerate(function._schema.arguments):
            value = args[k] if k < len(args) else kwargs.get(parameter.name)
            if parameter.alias_info and parameter.alias_info.is_write:
                self._overwritten += [(tensor, tensor.clone()) for tensor in tensors_in([value])]
            if parameter.name == "generator":
                generator = value or torch.default_generator
                self._generators.setdefault(generator._cdata, (generator, generator.get_state()))
        result = function(*args, **kwargs)
        if not function.is_view:
            self._calls.append((function, args, kwargs, result))
        return result

    def capture_end(self):
        """Undo it all, since a card runs nothing while it captures."""
        self.__exit__(None, None, None)
        thread.is_capturing = False
        with torch._C.DisableTorchFunction():
            for tensor, earlier in reversed(self._overwritten):
                tensor.copy_(earlier)
            for generator, state in self._generators.values():
                generator.set_state(state)

    def replay(self):
        with torch._C.DisableTorchFunction():
            for function, args, kwargs, recorded in self._calls:
                results = tensors_in([function(*args, **kwargs)])
                for old, new in zip(tensors_in([recorded]), results, strict=True):
                    if old is not new:
                        old.copy_(new)


class Stream:
    cuda_stream = 0

    def wait_stream(self, other):
        pass

    def synchronize(self):
        pass


def install():
    vars(torch.cuda).update(
        CUDAGraph=Graph,
        Stream=Stream,
        current_stream=lambda device=None: Stream(),
        stream=lambda stream: nullcontext(),
        is_current_stream_capturing=lambda: thread.is_capturing,
    )
