"""Choose how each group of terms follows a move, by estimating what each way would cost."""

import math
from collections import defaultdict
from enum import Enum, auto

import numpy as np

from torchopt.compiler.changes import LISTED, TWO
from torchopt.compiler.graph import Graph, Kind, Stage, Terms
from torchopt.compiler.ops import CELL, CELL_AT, CONSTANT, LARGER, MAX, MIN, SMALLER
from torchopt.compiler.passes.scans import segment_stops
from torchopt.compiler.sides import is_vectorised
from torchopt.compiler.tables import TableBuilder

# Costs, in additions.
CELL_VISIT = 12  # of finding the terms that read a changed cell; on a GPU, three times as much
TERM_VISIT = 4  # of each of those terms, besides computing it twice
LOGGING = 6  # of listing a changed cell, and copying it when the move ends
PLAIN_LOOP = 0.5  # of a term in a plain loop, as a share of its own cost
COPYING = 0.125  # of a cell, in a block
SORTING = 10  # of each of the n log n comparisons
MOST_READ_ONLY_COST = 1500  # for one site; past it, writing pays, and lanes share the terms
MOST_READ_ONLY_GROUPS = 8  # each has code of its own

IN_LINES = (Kind.SCAN, Kind.SORT, Kind.LOG_DET)  # these compute each line that has changed


class Method(Enum):
    """How a group of terms follows a move."""

    FIXED = auto()  # no move changes it
    TABLE = auto()  # two reads for a move of one site, and otherwise as the next
    READ_ONLY = auto()  # the terms that read a changed site, without writing the move
    CHANGED = auto()  # the terms that read a changed cell
    ALL = auto()  # all its terms, in a plain loop


class Plan:
    """The methods of a graph's groups, for a chain that has so many lanes.

    Making one renumbers the cells, so that those which are copied as a block lie together.

    Attributes:
        methods: For each stage, that of each of its groups.
        costs: Likewise, the cost for a move of one or two sites.
        changes: For each stage that can change, about how many of its cells such a move changes.
        logged: The stages whose changed cells are listed, with their places in `Work.bounds`.
        blocks: The other stages that can change.
        needs: For each output, the stages that no earlier one needs, in order.
    """

    def __init__(self, graph: Graph, lanes: int) -> None:
        self.graph, self.lanes, self.tables = graph, lanes, TableBuilder(graph)
        self.state = graph.stages[0]
        self.methods: dict[Stage, list[Method]] = {}
        self.costs: dict[Stage, list[float]] = {}
        self.changes = {self.state: 2.0 if max(graph.domain.kinds) >= TWO else 1.0}
        self.logged: dict[Stage, int] = {}
        self.blocks: list[Stage] = []
        self._readers: dict[Stage, list[tuple[Stage, Terms]]] = defaultdict(list)
        self._reads: dict[Terms, dict[Stage, int]] = {}
        for stage in graph.stages:
            for terms in stage.groups:
                self._reads[terms] = self._count_reads(terms)
                for source in self._reads[terms] if stage.kind is not Kind.EXCESS else ():
                    self._readers[source].append((stage, terms))
        self.needs = self._needs()
        self._choose_read_only()
        for output, stages in self.needs.items():
            for stage in (*stages, output):
                self._choose(stage)
        others = [stage for stage in graph.stages if stage not in self.blocks]
        graph.reorder(others + self.blocks)

    @property
    def can_be_unsound(self) -> bool:
        """Whether an update may have to take an infinite term out of a sum that is stored."""
        sums = (stage for stage in self.changes if stage.kind is Kind.SUM)
        return any(stage.is_real and not stage.bounds.is_finite for stage in sums)

    def is_read_only(self, output: Stage) -> bool:
        """Return whether `screen` gives the output's whole change."""
        return not {Method.CHANGED, Method.ALL}.intersection(self.methods[output])

    def varying_sources(self, *groups: Terms) -> list[Stage]:
        """List the stages that the terms read and that a move can change."""
        return [source for source in self.graph.sources(*groups) if source in self.changes]

    def is_listed(self, stage: Stage) -> bool:
        """Return whether the code can go through just the changed cells of the stage."""
        return stage is self.state or stage in self.logged

    def whole_cost(self, stage: Stage, terms: Terms) -> float:
        """Estimate the cost of computing all of a group's terms."""
        cost = float(terms.count * terms.whole.cost)
        if stage.kind is Kind.SORT:
            return cost + SORTING * terms.count * math.log2(stage.line + 1)
        if stage.kind is Kind.LOG_DET:
            return cost + terms.count * math.sqrt(stage.line) / 3
        if stage.kind is Kind.SCAN:
            return cost
        share = PLAIN_LOOP if self.lanes == 1 else 1.0
        return math.ceil(terms.count / self.lanes) * terms.whole.cost * share

    def _count_reads(self, terms: Terms) -> dict[Stage, int]:
        """Count how often the terms read each stage. An index of the state reads once."""
        counts = dict.fromkeys(self.graph.sources(terms), 0)
        for leaf in terms.whole.find(CELL):
            for owner in self.graph.owners(leaf.entries):
                is_inside = (leaf.entries >= owner.cells.start) & (leaf.entries < owner.cells.stop)
                counts[owner] += int(np.count_nonzero(is_inside))
        return {source: count or terms.count for source, count in counts.items()}

    def _needs(self) -> dict[Stage, list[Stage]]:
        first = {output: number for number, output in enumerate(self.graph.outputs)}
        for stage in reversed(self.graph.stages):
            for source in (source for terms in stage.groups for source in self._reads[terms]):
                number = first.get(stage, len(self.graph.outputs) - 1)
                first[source] = min(first.get(source, number), number)
        inner = [s for s in self.graph.stages[1:] if s.cells and s not in self.graph.outputs]
        return {
            output: [stage for stage in inner if first[stage] == number]
            for number, output in enumerate(self.graph.outputs)
        }

    def _choose_read_only(self) -> None:
        """Choose the outputs' groups that need no writing.

        Beyond tables, that pays only if it covers the objective, so that most moves end there.
        """
        room = 0 if LISTED in self.graph.domain.kinds else MOST_READ_ONLY_GROUPS
        screens = True
        for output in self.graph.outputs:
            methods = self.methods[output] = [Method.ALL] * len(output.groups)
            others = []
            for number, terms in enumerate(output.groups):
                if not self._reads[terms]:
                    methods[number] = Method.FIXED
                elif room and self._is_shallow(terms) and self.tables.take(output, terms):
                    methods[number], room = Method.TABLE, room - 1
                else:
                    others.append(number)
            is_light = all(self._is_light(output.groups[number]) for number in others)
            if screens and is_light and len(others) <= room:
                room -= len(others)
                for number in others:
                    methods[number] = Method.READ_ONLY
            screens = self.is_read_only(self.graph.outputs[0])

    def _is_shallow(self, terms: Terms) -> bool:
        return list(self._reads[terms]) == [self.state] and not terms.whole.find(CELL_AT)

    def _is_light(self, terms: Terms) -> bool:
        """Return whether few terms read each site, and they read only sites and constants."""
        others = [source for source in self._reads[terms] if source is not self.state]
        is_fixed = all(not self._reads[each] for source in others for each in source.groups)
        cost = self._fan_out(terms, self.state) * terms.whole.cost
        return is_fixed and not terms.whole.find(CELL_AT) and cost <= MOST_READ_ONLY_COST

    def _fan_out(self, terms: Terms, source: Stage) -> float:
        return self._reads[terms].get(source, 0) / len(source.cells)

    def _visit_cost(self, stage: Stage, terms: Terms, source: Stage) -> float:
        """Estimate the cost of computing again only what the source's changed cells reach."""
        changes = self.changes[source]
        if terms.whole.find(CELL_AT) and stage.kind not in IN_LINES:
            return math.inf
        if stage.kind in IN_LINES:
            return self.whole_cost(stage, terms) * self._share_of_lines(stage, changes)
        fan_out = self._fan_out(terms, source)
        rounds = fan_out if self.lanes == 1 else math.ceil(fan_out / self.lanes)
        overhead = CELL_VISIT * (1 if self.lanes == 1 else 3)
        if self.lanes == 1 and is_vectorised(terms):
            rounds *= PLAIN_LOOP
        return changes * (overhead + rounds * (2 * terms.whole.cost + TERM_VISIT))

    def _share_of_lines(self, stage: Stage, changes: float) -> float:
        if stage.kind is Kind.SCAN:
            return min(changes / len(segment_stops(stage)), 0.7)
        return min(changes * stage.line / stage.groups[0].count, 1.0)

    def _choose(self, stage: Stage) -> None:
        methods = self.methods.setdefault(stage, [Method.ALL] * len(stage.groups))
        costs, visits = self.costs.setdefault(stage, []), 0.0
        for number, terms in enumerate(stage.groups):
            sources = [s for s in self._reads[terms] if s in self.changes and s is not stage]
            visits += sum(self.changes[source] * self._fan_out(terms, source) for source in sources)
            cost = sum(self._visit_cost(stage, terms, source) for source in sources)
            if not sources and stage.kind is not Kind.SCAN:
                methods[number] = Method.FIXED
            elif methods[number] is Method.ALL:
                whole = self.whole_cost(stage, terms)
                has_moving_maximum = stage.kind is Kind.MAX and terms.target.op is not CONSTANT
                can_visit = all(map(self.is_listed, sources)) and not has_moving_maximum
                if can_visit and (cost < whole or stage.kind in IN_LINES):
                    methods[number] = Method.CHANGED
                cost = cost if methods[number] is Method.CHANGED and sources else whole
            costs.append(min(cost, self.whole_cost(stage, terms)))
        if visits and stage not in self.graph.outputs:
            self.changes[stage] = min(self._changed_cells(stage, visits), len(stage.cells))
            if self._logging_pays(stage, visits):
                self.logged[stage] = len(self.logged) + 1
            else:
                self.blocks.append(stage)

    def _changed_cells(self, stage: Stage, visits: float) -> float:
        terms = stage.groups[0]
        if stage.kind in IN_LINES:
            return len(stage.cells) * self._share_of_lines(stage, visits) / 2
        if stage.kind is Kind.MAX:  # a term seldom is, or becomes, the largest of its line
            return max(2 * visits * len(stage.cells) / terms.count, 1.0)
        roots = [factor.op for factor in terms.value.factors()]
        if stage.kind is Kind.ASSIGN and {LARGER, SMALLER, MAX, MIN}.intersection(roots):
            return max(visits / len(terms.value.find(CELL)), 1.0)
        return visits * (1 if terms.target.op is CONSTANT else 2)

    def _logging_pays(self, stage: Stage, visits: float) -> bool:
        """Compare listing the stage's changed cells with taking all of them as changed."""
        listed = LOGGING * max(self.changes[stage], visits / 2) / self.lanes
        whole = COPYING * len(stage.cells) / self.lanes
        for reader, terms in self._readers[stage]:
            if reader is not stage:
                whole += (cost := self.whole_cost(reader, terms))
                listed += min(self._visit_cost(reader, terms, stage), cost)
        return listed < whole
