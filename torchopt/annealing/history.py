"""The history keeps a bounded number of records of a run."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas

MOST_RECORDS = 2048


class Record(NamedTuple):
    """The state of a run after one launch. This is what a callback receives."""

    seconds: float
    steps: int
    best: float  # the best value so far
    mean: float  # of the chains' current finite values
    temperature: float  # the chains' mean; NaN when the launch made no Metropolis step
    acceptance: float  # the share of the launch's proposals; NaN likewise


def _column(name: str) -> property:
    def read(self: "History") -> NDArray[np.float64]:
        return np.array([record[Record._fields.index(name)] for record in self.records])

    return property(read)


@dataclass
class History:
    """Keeps records at even intervals, and the latest. Each field of `Record` is an array here."""

    records: list[Record] = field(default_factory=list, repr=False)
    stride: int = 1
    seen: int = 0

    seconds = _column("seconds")
    steps = _column("steps")
    best = _column("best")
    mean = _column("mean")
    temperature = _column("temperature")
    acceptance = _column("acceptance")

    def __len__(self) -> int:
        return len(self.records)

    def add(self, record: Record) -> None:
        """Add a record, and drop every other one when there are too many."""
        if (self.seen - 1) % self.stride:
            self.records.pop()  # it stood only as the latest
        elif len(self.records) > MOST_RECORDS:
            self.records, self.stride = self.records[::2], 2 * self.stride
        self.records.append(record)
        self.seen += 1

    def table(self) -> "pandas.DataFrame":
        """Return the records as a DataFrame."""
        import pandas

        return pandas.DataFrame(self.records, columns=Record._fields)
