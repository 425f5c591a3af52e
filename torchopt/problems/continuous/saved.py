"""`Saved` puts the progress of the portfolio's components into a checkpoint."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchopt.annealing.resumable import State


class Saved:
    """Saves its public attributes: plain values, arrays, named tuples of arrays, other `Saved`."""

    def state(self) -> State:
        return {name: _plain(value) for name, value in vars(self).items() if name[0] != "_"}

    def restore(self, state: State) -> None:
        for name, value in state.items():
            if isinstance(part := getattr(self, name, None), Saved):
                part.restore(value)
            elif isinstance(part, tuple):
                setattr(self, name, type(part)(*(array.numpy() for array in value)))
            else:
                setattr(self, name, value.numpy() if isinstance(value, Tensor) else value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value).clone(memory_format=torch.contiguous_format)
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    return value.state() if isinstance(value, Saved) else value
