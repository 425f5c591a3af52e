"""A group of terms as data: a record of int32 for each term, and the code that reads one."""

from dataclasses import dataclass, field

import numpy as np

from torchopt.compiler.expressions import (
    CELL,
    CELL_AT,
    CONSTANT,
    LOOKUP,
    MULTIPLY,
    Array,
    Expression,
)
from torchopt.compiler.graph import Terms
from torchopt.compiler.programs import NotCompilableError

INT32 = 2**31


@dataclass
class Pool:
    """The flat array that holds all of a program's int32, or all of its float64."""

    dtype: type
    parts: list[Array] = field(default_factory=list)
    size: int = 0
    tables: dict[int, int] = field(default_factory=dict)

    def add(self, values: object) -> int:
        """Return where they start."""
        self.parts.append(np.asarray(values, self.dtype).ravel())
        self.size += len(self.parts[-1])
        if self.size >= INT32:
            raise NotCompilableError("it has too many terms")
        return self.size - len(self.parts[-1])

    def add_once(self, table: Array) -> int:
        if id(table) not in self.tables:
            self.tables[id(table)] = self.add(table)
        return self.tables[id(table)]


class Records:
    """The code names the record `r`. Numbers that all terms share are the link's `fields`."""

    def __init__(self, terms: Terms, ints: Pool, reals: Pool) -> None:
        self.terms, self.nodes = terms, terms.whole.nodes()[:-1]
        self.fields: dict[str, int] = {}
        self._reads: dict[Expression, str] = {}
        columns: list[Array] = []
        for number, node in enumerate(self.nodes):
            data = node.entries if node.table is None else node.table
            is_narrow = not node.is_real and bool((np.abs(data) < INT32).all())
            cast = "" if node.is_real else "i64"
            if node.code == LOOKUP:
                self.fields[f"c{number}"] = (ints if is_narrow else reals).add_once(data)
                pool = "ints" if is_narrow else "reals"
                self._reads[node] = f"{cast}({pool}[u64(c{number} + {{0}})])"
            elif node.code in (CELL, CONSTANT):
                if node.code == CONSTANT and not is_narrow:
                    data = reals.add(data) + np.arange(data.size).reshape(data.shape)
                read = f"ints[u64(r + {len(columns)})]" if data.ndim else f"c{number}"
                if data.ndim:
                    columns.append(data)
                else:
                    self.fields[read] = int(data)
                if node.code == CONSTANT:
                    read = f"i64({read})" if is_narrow else f"{cast}(reals[u32({read})])"
                self._reads[node] = read
        self.rows = np.empty((terms.count, max(len(columns), 1)), np.int32)
        for place, column in enumerate(columns):
            self.rows[:, place] = column
        self.width = self.rows.shape[1]

    def code(self, *sides: str) -> list[str]:
        """Lines that set `{side}_value` and `{side}_target` from the cells in each of `sides`.

        `@` stands for a prefix, so that variables of unlike types do not share a name.
        """
        varying: set[Expression] = set()
        numbers, lines = {node: number for number, node in enumerate(self.nodes)}, []

        def name(node: Expression, side: str) -> str:
            return f"@{side if node in varying else 'k'}{numbers[node]}"

        for node, number in numbers.items():
            if node.code == CELL:
                lines.append(f"cell{number} = u32({self._reads[node]})")
            if node.code == CELL or varying.intersection(node.operands):
                varying.add(node)
            for side in sides if node in varying else sides[:1]:
                operands = [name(operand, side) for operand in node.operands]
                code = self._reads.get(node, node.code)
                if node.code in (CELL, CELL_AT):
                    place = f"cell{number}" if node.code == CELL else "u64({0})"
                    code = f"{'' if node.is_real else 'i64'}({side}[{place}])"
                elif node.code == MULTIPLY and node.is_real:
                    code = "times(f64({0}), f64({1}))"
                lines.append(f"{name(node, side)} = {code.format(*operands)}")
        for side in sides:
            lines.append(f"@{side}_value = {name(self.terms.value, side)}")
            lines.append(f"{side}_target = first_cell + {name(self.terms.target, side)}")
        return lines

    def is_first_changed(self) -> str:
        """A term that reads several changed cells is left to the lowest of them."""
        cells = (f"cell{number}" for number, node in enumerate(self.nodes) if node.code == CELL)
        earlier = (f"(({cell} < changed) & (new[{cell}] != old[{cell}]))" for cell in cells)
        return f"not ({' | '.join(earlier)})"
