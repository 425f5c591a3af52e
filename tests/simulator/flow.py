"""This module finds a kernel's basic blocks, their costs, and where split lanes meet again."""

import re
from typing import NamedTuple

import networkx as nx

from tests.simulator import ptx

FREE = ("mov", "cvta", "ld.param", "st.param")  # the assembler removes nearly all of these
WITHOUT_RESULT = ("st", "red", "bra", "brx", "bar")
ENDS_A_BLOCK = ("bra", "brx", "ret", "call", "bar", "barrier", "vote", "shfl")
# The cycles after which a result can be used, as assumed for an H100.
LATENCIES = {"div": 100, "rem": 100, "sqrt": 100, "bra": 10, "st": 0}
USUAL_LATENCY, FLOAT64_LATENCY, NEAR_LOAD_LATENCY = 5, 8, 23


class Operation(NamedTuple):
    name: str
    result: str | None
    sources: list[str]

    def latency(self, global_load):
        kind = self.name.partition(".")[0]
        if self.name.startswith(FREE):
            return 0
        if kind == "ld":
            return NEAR_LOAD_LATENCY if re.search("shared|local", self.name) else global_load
        return LATENCIES.get(kind, FLOAT64_LATENCY if "f64" in self.name else USUAL_LATENCY)


def instruction_count(block):
    return sum(not operation.name.startswith(FREE) for operation in block)


def cycles(block, global_load):
    """Return the length of the block's longest chain of dependent instructions."""
    ready, longest = {}, instruction_count(block)
    for operation in block:
        start = max((ready.get(register, 0) for register in operation.sources), default=0)
        ready[operation.result] = start + operation.latency(global_load)
        longest = max(longest, ready[operation.result])
    return longest


class TracedModule(ptx.Module):
    """This translation also records the basic blocks, and makes each lane trace those it enters."""

    def __init__(self):
        super().__init__()
        self.blocks, self.jumps, self.labels, self.exits = [], [], {}, []

    def post_dominators(self):
        """Return, for each block, the first one that every path from it passes through.

        A path that raises an exception is left out, as it is by the assembler.
        """
        raising = {k for k, block in enumerate(self.blocks) if any(map(_raises, block))}
        backwards = nx.DiGraph(("end", block) for block in self.exits)
        backwards.add_edges_from((self.labels.get(to, to), source) for source, to in self.jumps)
        backwards.remove_nodes_from(raising)
        dominators = nx.immediate_dominators(backwards, "end")
        return {block: after for block, after in dominators.items() if after != "end"}

    def function(self, text):
        code = super().function(text)
        if not text.endswith("{"):
            return code
        self.exits.append(len(self.blocks))
        self.blocks.append([])
        return code + self._next_block(falls_through=False)

    def label(self, text):
        code = super().label(text) + self._next_block(falls_through=True)
        self.labels[text.removesuffix(":")] = len(self.blocks) - 1
        return code

    def instruction(self, text):
        guard, name, operands = ptx.INSTRUCTION.fullmatch(text).groups("")
        kind, registers = name.partition(".")[0], re.findall(r"%\w+", operands)
        result = registers.pop(0) if registers and kind not in WITHOUT_RESULT else None
        self.blocks[-1].append(Operation(name, result, [*registers, guard.lstrip("!")]))
        code = super().instruction(text)
        if kind not in ENDS_A_BLOCK:
            return code
        targets = self._targets(kind, operands)
        self.jumps += [(len(self.blocks) - 1, target) for target in targets]
        code = code.replace("return;", f"trace_block({self.exits[-1]}); return;")
        return code + self._next_block(falls_through=bool(guard) or not targets)

    def _targets(self, kind, operands):
        if kind == "brx":
            return self.tables[operands.split(", ")[1]]
        return {"bra": [operands], "ret": [self.exits[-1]]}.get(kind, [])

    def _next_block(self, falls_through):
        number = len(self.blocks)
        self.blocks.append([])
        if falls_through:
            self.jumps.append((number - 1, number))
        return f"trace_block({number});"


def _raises(operation):
    """The compiler records an exception with an atomic exchange."""
    return bool(re.match(r"trap|atom.*\.(cas|exch)", operation.name))
