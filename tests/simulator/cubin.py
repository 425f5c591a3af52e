"""This module reads what a linked kernel uses. `ptxas -v` runs before linking, and understates."""

import re
import struct
import subprocess
from collections import Counter
from tempfile import NamedTemporaryFile
from typing import NamedTuple
from unittest import mock

import networkx as nx

from torchopt.kernels.cuda import Kernel

REGISTER_COUNT, FRAME_SIZE = 0x2F, 0x11  # attributes in the section .nv.info
INSTRUCTION = re.compile(r"(?:^(\S+):\n)|/\*[0-9a-f]{4,}\*/\s+(@\S+ )?\s*(\S+)(.*);", re.M)
FLOAT64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)|(?!ATOM|RED).*\.F64|MUFU\.\w+64H")


class Resources(NamedTuple):
    registers: int
    stack_bytes: int  # a thread's local arrays, and the registers that did not fit
    float64_by_depth: dict  # instructions, by the number of loops around them

    @property
    def hot_float64(self):
        """Count the float64 instructions inside the loops over chains and over rounds."""
        return sum(count for depth, count in self.float64_by_depth.items() if depth > 2)


def resources_of(task, run):
    """Return the resources of the kernel with which `run()` last launches the named task."""
    with mock.patch.object(Kernel, "launch", autospec=True, side_effect=Kernel.launch) as launch:
        run()
    launched = [call.args[0] for call in launch.call_args_list]
    return resources([kernel for kernel in launched if kernel.task.__name__ == task][-1])


def resources(kernel):
    cubin = kernel.compiled.result.metadata["cubin"]
    sizes = attribute(cubin, REGISTER_COUNT), attribute(cubin, FRAME_SIZE)
    return Resources(*sizes, dict(sorted(float64_by_depth(disassembled(cubin)).items())))


def sections(cubin):
    """Yield the name, size and contents of each section of the ELF file."""
    (table,), (width, count, names) = (
        struct.unpack_from("Q", cubin, 40),
        struct.unpack_from("3H", cubin, 58),
    )
    rows = [struct.unpack_from("I20xQQ", cubin, table + k * width) for k in range(count)]
    for name, start, size in rows:
        name += rows[names][1]
        yield cubin[name : cubin.index(0, name)].decode(), size, cubin[start : start + size]


def shared_bytes(cubin):
    return sum(size for name, size, _ in sections(cubin) if name.startswith(".nv.shared."))


def attribute(cubin, wanted):
    """Return the largest value that the attribute has in any function."""
    info = next(contents for name, _, contents in sections(cubin) if name == ".nv.info")
    largest = position = 0
    while position < len(info):
        form, kind, size = struct.unpack_from("BBH", info, position)
        if kind == wanted:
            largest = max(largest, *struct.unpack_from("4xI", info, position + 4))
        position += 4 + (size if form == 4 else 0)  # the other forms hold their value in `size`
    return largest


def disassembled(cubin):
    from cuda.pathfinder import find_nvidia_binary_utility

    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def float64_by_depth(listing):
    """An instruction in a subroutine counts at the depth of its deepest call."""
    code, labels = [], {}
    for label, guard, operation, operands in INSTRUCTION.findall(listing):
        if label:
            labels[label] = len(code)
        else:
            code.append((guard, operation, operands))
    flow, calls = nx.DiGraph(), nx.DiGraph()
    for k, (guard, operation, operands) in enumerate(code):
        kind = operation.partition(".")[0]
        targets = [labels[name] for name in re.findall(r"[.$\w]+", operands) if name in labels]
        if kind in ("BRA", "BRX", "CALL"):
            (calls if kind == "CALL" else flow).add_edges_from((k, target) for target in targets)
        may_go_on = guard or re.match(r"\s*(!?U?P\d|~?UR\d+,)", operands)
        if may_go_on or kind not in ("BRA", "BRX", "EXIT", "RET"):
            flow.add_edge(k, k + 1)
    depths = Counter(_in_loops(flow, flow))
    for call, entry in sorted(calls.edges):
        for k in nx.descendants(flow, entry) | {entry} if entry in flow else ():
            depths[k] = max(depths[k], depths[call])
    return Counter(
        depths[k] for k, (_, operation, _) in enumerate(code) if FLOAT64.match(operation)
    )


def _in_loops(part, flow):
    """Yield each instruction of `part`, once for each loop that holds it."""
    for loop in nx.strongly_connected_components(part):
        if len(loop) > 1:
            yield from loop
            entries = {k for k in loop if not loop.issuperset(flow.pred[k])} or {min(loop)}
            yield from _in_loops(part.subgraph(loop - entries).copy(), flow)
