"""From a graph to the source and data of its kernel.

The kernel is a list of *links*, each a loop over some terms. Links of one form share their code and
differ in their fields, so a Python loop in the user's function does not lengthen the source.
`update` reads the changed cells from `log`, stage by stage, and appends those that it changes.
"""

from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

import numpy as np
import torch

from torchopt.compiler.expressions import CELL, CELL_AT, CONSTANT, EQUAL, Array
from torchopt.compiler.graph import Graph, Stage, Terms
from torchopt.compiler.programs import NotCompilableError, generated
from torchopt.compiler.records import Pool, Records
from torchopt.compiler.simplify import sources
from torchopt.compiler.sorting import sort_line
from torchopt.compiler.tables import TableBuilder, fill_table, label, spread
from torchopt.compiler.templates import (
    ALL_TERMS,
    CHANGED_TERMS,
    EVALUATOR,
    IS_SOUND,
    LABELLED_TERMS,
    LINES,
    RECOMPUTE,
    TABLE,
    TOTAL,
    UPDATE,
    filled,
)

MOST_FORMS = 48  # of links; more would take minutes to compile
LARGE_PRODUCT = 20_000  # operations; PyTorch multiplies whole matrices of this size faster
NO_INDEX = {"index": 0, "lowest": 0, "labels": 1}
UPDATE_COST = 3  # of a term, against computing it once
SORT_COST = 10  # operations for each of the n log n comparisons


@dataclass
class Links:
    """The links of one function, and the code of each form."""

    ints: Pool
    forms: dict[str, int] = field(default_factory=dict)
    starts: list[int] = field(default_factory=list)

    def add(self, code: str, fields: dict[str, int], *, is_used: bool = True) -> None:
        """A link that these data leave unused keeps its code, so that other data can share it."""
        fields = {name: value for name, value in fields.items() if name in code + "place"}
        loads = (f"{name} = i64(ints[u64(at + {k})])\n" for k, name in enumerate(fields, 1))
        form = self.forms.setdefault("".join(loads) + code, len(self.forms))
        if is_used:
            self.starts.append(self.ints.add([form, *fields.values()]))

    def source(self) -> str:
        branches = [
            f"{'elif' if form else 'if'} form == {form}:\n{indent(code, '    ')}".replace(
                "@", f"f{form}_"
            )
            for code, form in self.forms.items()
        ]
        return "\n".join(branches) or "pass"


def evaluator(graph: Graph, labels: Array) -> tuple[Any, torch.dtype]:
    """The evaluator, and the dtype of its cells.

    `labels` are the values that a site can take, if each move changes one site.
    """
    return _Generator(graph, labels).evaluator()


class _Generator:
    def __init__(self, graph: Graph, labels: Array) -> None:
        self.graph, self.moves_one_site = graph, len(labels) > 0
        self.ints, self.reals = Pool(np.int32), Pool(np.float64)
        self.recompute, self.update = Links(self.ints), Links(self.ints)
        self.tables = TableBuilder(graph, labels)
        self.is_real = (
            any(terms.value.is_real for stage in graph.stages for terms in stage.groups)
            or graph.stages[0].is_real
        )
        # For each stage that can change: its place in the log, and for moves of 1, 2, 4... sites,
        # about how many of its cells do.
        self.places = {graph.stages[0]: 0}
        self.sizes = 2.0 ** np.arange(len(graph.stages[0].cells).bit_length())
        self.changes = {graph.stages[0]: self.sizes}
        self.update_cost, self.recompute_cost = 0 * self.sizes, graph.size / 4

    def evaluator(self) -> tuple[Any, torch.dtype]:
        for stage in self.graph.stages[1:]:
            self._add_stage(stage)
            if stage is self.graph.outputs[0]:
                energy_links = len(self.recompute.starts), len(self.update.starts)
        if len(self.update.forms) + len(self.recompute.forms) > MOST_FORMS:
            raise NotCompilableError("it is made of too many different expressions")
        count = sum(terms.count for stage in self.graph.stages for terms in stage.groups)
        changes_most = self.update_cost[0] > max(self.recompute_cost / 3, LARGE_PRODUCT)
        if changes_most and 2 * self.graph.products > count:
            raise NotCompilableError("each move changes a whole matrix product, as in a network")
        source = filled(EVALUATOR, recompute=self.recompute.source(), update=self.update.source())
        routines = {each.__name__: each for each in (fill_table, label, sort_line, spread)}
        kind = generated(source, "Incremental", **routines)
        starts = [self.ints.add(part) for part in (self.recompute.starts, self.update.starts, [])]
        starts += [start + links for start, links in zip(starts, energy_links, strict=False)]
        outputs = tuple(stage.cells.start for stage in self.graph.outputs)
        totals = tuple(self.tables.totals.get(stage, -1) for stage in self.graph.outputs)
        is_tabled = min(totals) >= 0 and len(self.update.starts) == len(totals)
        too_many = self.sizes[self.update_cost > self.recompute_cost]
        dtype = torch.float64 if self.is_real else torch.int64
        tables = self.tables.tables(dtype)
        self.reals.add(0.0)
        pools = (torch.from_numpy(np.concatenate(pool.parts)) for pool in (self.ints, self.reals))
        most_changes = int(too_many[0] * 0.7) if len(too_many) else self.graph.size
        return kind(*pools, tables, *starts, outputs, totals, is_tabled, most_changes), dtype

    def _add_stage(self, stage: Stage) -> None:
        kind = "total" if stage.kind == "sum" and len(stage.cells) == 1 else stage.kind
        links = len(self.update.starts)
        self.changes[stage] = 0 * self.sizes
        place = {"first_cell": stage.cells.start, "place": len(self.places), "line": stage.line}
        if kind == "total" and self.moves_one_site:
            start = self.tables.totals.get(stage)
            fields = place | {"start": start or 0, "sites": self.tables.sites}
            self.update.add(TABLE, fields, is_used=start is not None)
            self.changes[stage] += start is not None
        for number, terms in enumerate(stage.groups):
            records = Records(terms, self.ints, self.reals)
            first = self.ints.add(records.rows)
            fields = (
                place
                | records.fields
                | {"first_record": first, "terms": terms.count, "width": records.width}
            )
            parts = {"width": str(records.width), "compute": "\n".join(records.code("new"))}
            parts["cast"] = "f64" if terms.value.is_real else "i64"
            parts["combine"] = (
                "@running + @new_value" if "sum" in kind else "larger(@running, @new_value)"
            )
            cleared = 0 if number else len(stage.cells)
            self.recompute.add(filled(RECOMPUTE[kind], **parts), fields | {"cleared": cleared})
            self.recompute_cost += terms.count * len(records.nodes)
            self.recompute_cost += (kind == "sort") * SORT_COST * terms.count * np.log2(stage.line)
            self._add_updates(stage, kind, records, fields, parts)
        if len(self.update.starts) > links:
            self.places[stage] = len(self.places)

    def _add_updates(
        self,
        stage: Stage,
        kind: str,
        records: Records,
        fields: dict[str, int],
        parts: dict[str, str],
    ) -> None:
        terms, leaves = records.terms, records.terms.whole.leaves(CELL)
        read = sources(self.graph, terms) if terms.count else self.graph.stages[: bool(leaves)]
        read = [source for source in read if source in self.places]
        is_direct = self.moves_one_site and read == self.graph.stages[:1]
        reads_anywhere = bool(terms.whole.leaves(CELL_AT))
        counts_once = len(leaves) == 1 or is_direct or reads_anywhere
        moving = kind == "sum" and terms.target.code != CONSTANT
        parts = parts | {
            "compare": "\n".join(records.code("old", "new")),
            "counts": "True" if counts_once else records.is_first_changed(),
            "is_sound": IS_SOUND[kind] if terms.value.is_real and kind in IS_SOUND else "True",
        }
        guards = None if reads_anywhere else _guards(terms)
        for source in read[:1] if reads_anywhere else read:
            changes, link = self.changes[source], fields | {"source": self.places[source]}
            is_used = terms.count > 0 and terms not in self.tables.taken
            if kind in LINES:
                loop, index = LINES[kind], self._lines(records, stage, source, reads_anywhere)
                visits = np.where((changes > 1) | reads_anywhere, terms.count, stage.line) / 2
            elif reads_anywhere:
                loop, index, visits = ALL_TERMS, {}, terms.count + 0 * changes
            else:
                index, listed = self._index(records, source, guards) if is_used else (NO_INDEX, 0)
                loop = LABELLED_TERMS if guards else CHANGED_TERMS
                visits = changes * listed / len(source.cells) * min(2 / index["labels"], 1)
            if kind not in LINES:
                loop = filled(loop, body=UPDATE["scatter" if moving else kind])
                loop = filled(TOTAL, loop=loop) if kind == "total" else loop
            self.update.add(filled(loop, **parts), link | index, is_used=is_used)
            if is_used:
                self.update_cost = self.update_cost + UPDATE_COST * visits * len(records.nodes)
                more = visits * (2 if moving else 1)
                self.changes[stage] = np.minimum(self.changes[stage] + more, len(stage.cells))

    def _index(
        self, records: Records, source: Stage, guards: list[Array] | None
    ) -> tuple[dict[str, int], int]:
        """Copies of the records, sorted by each cell of `source` that they read."""
        terms, cells = records.terms, len(source.cells)
        keys = np.stack([leaf.entries for leaf in terms.whole.leaves(CELL)]) - source.cells.start
        within, lowest, labels = (keys >= 0) & (keys < cells), 0, 1
        if guards and terms.count and 2 < np.ptp(guards) + 1 <= 2 * terms.count / cells:
            lowest, labels = int(np.min(guards)), int(np.ptp(guards)) + 1
            keys = keys * labels + (np.stack(guards) - lowest)
        count = max(terms.count, 1)
        pairs = np.sort((keys * count + np.arange(terms.count))[within])
        keys, rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], count)
        starts = np.searchsorted(keys, np.arange(cells * labels + 1)) * records.width
        starts = starts + self.ints.add(records.rows[rows])
        index = self.ints.add(starts) - source.cells.start * labels
        return {"index": index, "lowest": lowest, "labels": labels}, len(rows)

    def _lines(self, records: Records, stage: Stage, source: Stage, always: bool) -> dict[str, int]:
        """For each cell of `source`, the first line that reads it and the one after the last."""
        lines = np.arange(records.terms.count) // stage.line
        total = records.terms.count // stage.line
        first, last = np.full(len(source.cells), total), np.zeros(len(source.cells), np.int64)
        for leaf in records.terms.whole.leaves(CELL):
            within = (leaf.entries >= source.cells.start) & (leaf.entries < source.cells.stop)
            np.minimum.at(first, leaf.entries[within] - source.cells.start, lines[within])
            np.maximum.at(last, leaf.entries[within] - source.cells.start, lines[within] + 1)
        index = self.ints.add(np.stack([first, last], 1)) - 2 * source.cells.start
        return {"index": index, "from_line": 0 if always else total, "to_line": total * always}


def _guards(terms: Terms) -> list[Array] | None:
    """For each leaf, the one value at which the term is not 0, if all have one, as in `one_hot`."""
    found = {}
    for factor in terms.value.factors():
        if factor.code == EQUAL:
            cell, value = sorted(factor.operands, key=lambda operand: operand.code != CELL)
            if (
                value.code == CONSTANT
                and value.entries.ndim
                and not (value.is_real or cell.is_real)
            ):
                found[cell] = value.entries
    leaves = terms.whole.leaves(CELL)
    return [found[leaf] for leaf in leaves] if all(leaf in found for leaf in leaves) else None
