"""Write and read solutions, in the format that the suffix names.

JSON counts from 0, as Python does. The other formats count from 1, as the instances' files do.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchopt.formats.blocks import Block
from torchopt.formats.ids import Blame, as_indices, as_permutation
from torchopt.formats.qaplib import read_sln, write_sln
from torchopt.formats.tables import read_table, write_csv
from torchopt.formats.text import read_text, suffix, write_text
from torchopt.formats.tours import read_tour, write_tour
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath


@dataclass(frozen=True)
class SolutionFormat:
    """Reads and writes one kind of solution.

    `slot` and `entry` name its CSV columns: a tour has a "city" for each "position".
    """

    slot: str
    entry: str
    is_permutation: bool
    library_suffix: str | None = None

    @property
    def suffixes(self) -> list[str]:
        return [*filter(None, [self.library_suffix]), ".csv", ".json", ".txt"]

    def check_suffix(self, path: FilePath) -> str:
        if (found := suffix(path)) not in self.suffixes:
            expected = ", ".join(self.suffixes)
            raise InputError(f"the name of a solution must end in one of {expected}", path)
        return found

    def write(
        self, path: FilePath, record: Mapping[str, Any], details: Mapping[str, Sequence[object]]
    ) -> None:
        """Save a run's `record`. In CSV, `details` are further columns, a cell for each slot."""
        solution, value = record["solution"], record["value"]
        entries = [entry + self.is_permutation for entry in solution]
        match self.check_suffix(path):
            case ".tour":
                write_tour(path, solution, comment=f"Length = {value}")
            case ".sln":
                write_sln(path, solution, value)
            case ".json":
                write_text(path, json.dumps(record) + "\n")
            case ".csv":
                rows = zip(range(1, len(entries) + 1), entries, *details.values(), strict=True)
                write_csv(path, [self.slot, self.entry, *details], rows)
            case _:
                write_text(path, "".join(f"{entry}\n" for entry in entries))

    def read(self, path: FilePath) -> np.ndarray:
        """Read a solution as `write` saves it, and count its entries from 0."""
        blame: Blame
        match self.check_suffix(path):
            case ".tour":
                return read_tour(path)
            case ".sln":
                return read_sln(path)[0]
            case ".json":
                entries, blame = _from_json(path), lambda cause, _: InputError(cause, path)
            case ".csv":
                entries, blame = self._from_table(path)
            case _:
                block = Block(read_text(path).replace(",", " "), path)
                entries, blame = block.numbers(), block.error_at_number
        if not len(entries):
            raise InputError("the solution is empty", path)
        if self.is_permutation:
            return as_permutation(entries, self.entry, blame)
        if self.entry == "value" and (abs(entries) == 1).all():  # spins
            return entries.astype(np.int64)
        return as_indices(entries, self.entry, blame, size=2, first=0)

    def _from_table(self, path: FilePath) -> tuple[np.ndarray, Blame]:
        """Return the entries in the order of their slots, however the rows have been sorted."""
        table = read_table(path, header=True)
        slots, entries = table.numbers([table.find(self.slot), table.find(self.entry)]).T
        order = np.argsort(as_permutation(slots, self.slot, table.error))
        return entries[order], lambda cause, index: table.error(cause, order[index])


def _from_json(path: FilePath) -> np.ndarray:
    text = read_text(path)
    try:
        record = json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not JSON: {error}", path) from None
    entries = record.get("solution") if isinstance(record, dict) else record
    if not isinstance(entries, list) or not all(isinstance(entry, float) for entry in entries):
        raise InputError('expected an object whose "solution" is a list of numbers', path)
    return np.array(entries)


TOUR = SolutionFormat("position", "city", is_permutation=True, library_suffix=".tour")
ASSIGNMENT = SolutionFormat("facility", "location", is_permutation=True, library_suffix=".sln")
CUT = SolutionFormat("vertex", "side", is_permutation=False)
BITS = SolutionFormat("variable", "value", is_permutation=False)
