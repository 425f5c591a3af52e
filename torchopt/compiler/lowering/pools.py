"""The flat arrays that hold a program's data."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torchopt.compiler.errors import NotCompilableError
from torchopt.compiler.expressions import Array
from torchopt.compiler.loops import Buffer
from torchopt.compiler.ops import Type

INT32 = 2**31


class Pool:
    """A flat array that holds all of a program's data of one dtype."""

    def __init__(self, name: str, dtype: type) -> None:
        self.buffer = Buffer("self", name, Type.INT if dtype is np.int32 else Type.REAL)
        self._dtype, self._size = dtype, 1
        self._parts: list[Array] = [np.zeros(1, dtype)]
        self._tables: dict[int, int] = {}

    def add(self, values: Any) -> int:
        """Append some values, and return where they start."""
        self._parts.append(np.asarray(values, self._dtype).ravel())
        self._size += len(self._parts[-1])
        if self._size >= INT32:
            raise NotCompilableError("it has too many terms")
        return self._size - len(self._parts[-1])

    def add_once(self, table: Array) -> int:
        """Append a table unless it is there already, and return where it starts."""
        if id(table) not in self._tables:
            self._tables[id(table)] = self.add(table)
        return self._tables[id(table)]

    def tensor(self) -> torch.Tensor:
        """Return all the values."""
        return torch.from_numpy(np.concatenate(self._parts))


class Data(NamedTuple):
    """A program's pools."""

    ints: Pool
    reals: Pool
    singles: Pool

    @classmethod
    def empty(cls) -> "Data":
        """Return pools with nothing in them."""
        return cls(Pool("ints", np.int32), Pool("reals", np.float64), Pool("singles", np.float32))

    def pool_for(self, values: Array) -> Pool:
        """Return the narrowest pool that holds these values."""
        if values.dtype.kind == "f":
            return self.singles if values.dtype == np.float32 else self.reals
        return self.ints if fits_int32(values) else self.reals


def fits_int32(values: Array) -> bool:
    """Return whether the pool of integers can hold these values."""
    return not values.size or -INT32 < values.min() <= values.max() < INT32
