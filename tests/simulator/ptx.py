"""This module translates a PTX module's functions, registers and variables to C."""

import re

from tests.simulator.instructions import TYPE, Instruction, c_name, read

IGNORED = re.compile(
    r"//.*|^[ \t]*\.(version|target|address_size|pragma|file|loc|maxntid|minnctapersm|maxnreg)\b.*",
    re.M,
)
DEFINITION = re.compile(
    r"^\.visible \.func +(?:\([^)]*\) *)?([\w$]+)\([^{;]*\{.*?^\}$", re.M | re.S
)
STATEMENT = re.compile(
    r"(?P<function>(?:\.\w+\s+)?\.(?:entry|func)\b[^{;]*[{;])"
    r"|(?P<brace>[{}])"
    r"|(?P<table>[$\w]+:\s*\.branchtargets[^;]*;)"
    r"|(?P<label>[$\w]+:)"
    r"|(?P<registers>\.reg\b[^;]*;)"
    r"|(?P<variable>\.[^;]*;)"
    r"|(?P<instruction>[^;\s][^;]*;)"
)
INSTRUCTION = re.compile(r"(?:@(\S+) )?(\S+?)(?: (.*))?;")  # its guard, operation and operands


def to_c(ptx, module=None):
    """Return C that defines `entry`, which one lane runs, and `allow_variables`, for the bounds."""
    module, text = module or Module(), _without_unused_functions(IGNORED.sub("", ptx))
    lines, position = ['#include "warp.h"'], 0
    for match in STATEMENT.finditer(text):
        module.line += text.count("\n", position, match.start())
        position = match.start()
        lines.append(getattr(module, match.lastgroup)(" ".join(match[0].split())))
    allowed = "".join(f"allow((u64){start}, {size});" for start, size in module.spans)
    return "\n".join([*lines, f"void allow_variables(void) {{{allowed}}}"])


def _without_unused_functions(text):
    """The compiler also emits each function that it has inlined, which is most of the module."""

    def if_called(match):
        is_called = re.search(rf"^\s*{re.escape(match[1])},?\s*$", text, re.M)
        return match[0] if is_called else "\n" * match[0].count("\n")

    return DEFINITION.sub(if_called, text)


class Module:
    """Each method translates one kind of statement."""

    def __init__(self):
        self.line, self.shared_bytes = 1, 0
        self.spans, self.tables = [], {}

    def function(self, text):
        # Parameters, and results too, are passed as the addresses of their values.
        names = [
            c_name(name) for name in re.findall(r"\.param [^,)]*?([\w$]+)(?:\[\d+\])? ?[,)]", text)
        ]
        if ".entry" in text:
            fetched = "".join(f"void *{name} = parameters[{k}];" for k, name in enumerate(names))
            return f"void entry(void) {{ u8 carry; {fetched}"
        name = c_name(re.search(r"\.func (?:\([^)]*\) ?)?([\w$]+)", text)[1])
        header = f"static void {name}({', '.join(f'void *{name}' for name in names)})"
        return header + ("{ u8 carry;" if text.endswith("{") else ";")

    def brace(self, text):
        return text

    def label(self, text):
        return f"{c_name(text)};"

    def table(self, text):
        name, _, *targets = re.findall(r"[$\w]+", text)
        self.tables[name] = targets
        return ""

    def registers(self, text):
        kind, names = re.fullmatch(rf"\.reg ?\.({TYPE}) (.*);", text).groups()
        if numbered := re.fullmatch(r"(.*)<(\d+)>", names):
            names = ",".join(f"{numbered[1]}{k}" for k in range(int(numbered[2])))
        return f"{kind.replace('f', 'b')} {c_name(names)};"

    def variable(self, text):
        pattern = rf"\.({TYPE}) ([\w$]+)(?:\[(\d+)\])?(?: = \{{?([^}};]*))?"
        kind, name, count, values = re.search(pattern, text).groups()
        name, count = c_name(name), int(count or 1)
        size = count * int(kind[1:]) // 8
        if ".shared" in text:  # its address is an offset, and a gap after it catches overruns
            offset, self.shared_bytes = self.shared_bytes, (self.shared_bytes + size + 31) & -16
            self.spans.append((f"(shared_memory + {offset})", size))
            return f"enum {{ {name} = {offset} }};"
        array = f"{kind} {name}[{count}] __attribute__((aligned(16)))"
        if ".global" not in text and ".const" not in text:
            return f"{array};"
        self.spans.append((name, size))
        return f"static {array} = {{{values or 0}}};"

    def instruction(self, text):
        guard, operation, rest = INSTRUCTION.fullmatch(text).groups()
        operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^, ]+", rest or "")
        if operation.startswith("brx"):
            cases = enumerate(self.tables[operands[1]])
            jumps = "".join(f"case {k}: goto {c_name(target)};" for k, target in cases)
            code = f"switch ({read(operands[0], 'u32')}) {{{jumps}}}"
        else:
            code = Instruction(operation, operands, self.line).to_c()
        return f"if ({read(guard, 'pred')}) {{{code}}}" if guard else code
