"""This module translates one PTX instruction to C, and raises an error at an unknown one."""

import re
from itertools import starmap

TYPE = r"(?:[usbf](?:8|16|32|64)|pred)"
SPECIAL = {
    "%tid.x": "lane",
    "%laneid": "lane",
    "%ntid.x": "32",
    "%ctaid.x": "block",
    "%nctaid.x": "blocks",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
DIRECTED = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}

# Expressions in the operands a, b and c, which all have the instruction's type.
EITHER = {"mov": "a", "add": "a + b", "sub": "a - b", "neg": "-a"}
INTEGER = EITHER | {
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "~a",
    "abs": "a < 0 ? -a : a",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "div": "b ? a / b : -1",
    "rem": "b ? a % b : -1",
    "popc": "__builtin_popcountll(a)",
    "clz": "a ? __builtin_clzll(a) - 64 + {bits} : {bits}",
    "brev": "({{ u64 r = 0; for (int k = 0; k < {bits}; k++) r = r << 1 | (a >> k & 1); r; }})",
}
FLOAT = EITHER | {
    "mul": "a * b",
    "div": "a / b",
    "rcp": "1 / a",
    "abs": "fabs{f}(a)",
    "min": "fmin{f}(a, b)",
    "max": "fmax{f}(a, b)",
    "fma": "fma{f}(a, b, c)",
    "sqrt": "sqrt{f}(a)",
    "rsqrt": "1 / sqrt{f}(a)",
    "copysign": "copysign{f}(b, a)",
    "ex2": "exp2{f}(a)",
    "lg2": "log2{f}(a)",
    "sin": "sin{f}(a)",
    "cos": "cos{f}(a)",
    "tanh": "tanh{f}(a)",
}


def c_name(name):
    return SPECIAL.get(name) or name.replace("%", "r_").replace("$", "s_")


def read(operand, kind):
    """Return C for the operand's value, in the type `kind`."""
    if operand.startswith("!"):
        return f"!{read(operand[1:], kind)}"
    if re.fullmatch("0[fd][0-9A-F]+", operand):
        bits = f"0x{operand[2:]}ull"
    elif re.match(r"-?\d", operand):
        bits = f"({operand.rstrip('U')}ull{' != 0' if kind == 'pred' else ''})"
    else:
        bits = f"(u64){c_name(operand)}"
    return f"CAST({kind}, b{kind[1:]}, {bits})" if kind[0] == "f" else f"({kind}){bits}"


def write(register, kind, value):
    if register == "_":
        return ""
    bits = f"CAST(b{kind[1:]}, {kind}, ({value}))" if kind[0] == "f" else f"({kind})({value})"
    return f"{c_name(register)} = {bits};"


def elements(operand):
    return re.findall(r"[^{}(), ]+", operand)


class Instruction:
    """A method `_NAME` translates the instructions that are more than one expression."""

    def __init__(self, operation, operands, line):
        self.name, *self.modifiers = operation.split(".")
        self.operands, self.line = operands, line
        self.kinds = [word for word in self.modifiers if re.fullmatch(TYPE, word)]
        self.kind = self.kinds[-1] if self.kinds else ""
        self.bits = int(re.sub(r"\D", "", self.kind) or 0)
        self.is_float = self.kind.startswith("f")

    def to_c(self):
        if self.has("cc") or self.name in ("addc", "subc", "madc"):
            return self.with_carry()
        if self.name in ("mul", "mad") and not self.is_float:
            return self.product()
        if special := getattr(self, f"_{self.name}", None):
            return special()
        expressions = FLOAT if self.is_float else INTEGER
        if self.name not in expressions:
            raise NotImplementedError(f"the simulator does not know the instruction {self.name}")
        suffix = "f" if self.bits == 32 else ""
        return self.result(expressions[self.name].format(f=suffix, bits=self.bits))

    def has(self, modifier):
        return modifier in self.modifiers

    def choice(self, table):
        return next((table[word] for word in self.modifiers if word in table), None)

    def result(self, value, kind=None, **kinds):
        """Assign an expression in the operands a to d. `kinds` are for those of other types."""
        kind, direction = kind or self.kind, self.choice(DIRECTED)
        given = zip("abcd", self.operands[1:], strict=False)
        typed = [(name, operand, kinds.get(name, self.kind)) for name, operand in given]
        fixed = "volatile " if direction else ""  # or the sum may be moved past the change of mode
        inputs = "".join(f"{fixed}{k} {name} = {read(operand, k)};" for name, operand, k in typed)
        if direction:
            value = f"ROUNDED({kind}, {direction}, {value})"
        if self.has("sat") and kind[0] == "f":
            value = f"fmin(fmax({value}, 0), 1)"
        return f"{{{inputs} {write(self.operands[0], kind, value)}}}"

    # Control

    def _bra(self):
        return f"goto {c_name(self.operands[0])};"

    def _ret(self):
        return "return;"

    def _call(self):
        [callee] = [part for part in self.operands if part[0] != "("]
        arguments = [name for part in self.operands if part[0] == "(" for name in elements(part)]
        return f"{c_name(callee)}({c_name(', '.join(arguments))});"

    def _trap(self):
        return f'fail("an exception", {self.line});'

    def _atom(self):
        """Atomics cannot race. The compiler records an exception with any other than these."""
        new = self.choice({"add": "old + b", "min": "b < old ? b : old"})
        if not new:
            return self._trap()
        kind, (target, where, value) = self.kind, self.operands
        cell = f"ATOMIC({kind}, {self.address(where, 0)}, {self.line})"
        fetch = f"{kind} *cell = {cell}, old = *cell, b = {read(value, kind)};"
        return f"{{{fetch} *cell = {new}; {write(target, kind, 'old')}}}"

    def _red(self):
        self.operands.insert(0, "_")
        return self._atom()

    # The warp

    def require_all_lanes(self):
        if self.operands[-1] not in ("-1", "0xffffffff"):
            raise NotImplementedError("the simulator knows only operations of the whole warp")

    def _bar(self):
        if self.has("warp"):
            self.require_all_lanes()
        return f"sync_warp({self.line});"

    _barrier = _bar

    def _vote(self):
        self.require_all_lanes()
        test = self.choice({"ballot": "", "any": " != 0", "all": " == ~0u"})
        return self.result(f"ballot(a, {self.line}){test}", a="pred", b="u32")

    def _shfl(self):
        self.require_all_lanes()
        down, up = "lane + b < 32 ? lane + b : lane", "lane >= b ? lane - b : lane"
        source = self.choice({"idx": "b", "bfly": "lane ^ b", "down": down, "up": up})
        self.operands[0] = self.operands[0].partition("|")[0]
        return self.result(f"shuffle(a, {source}, {self.line})")

    # Memory

    def address(self, operand, element):
        base, _, offset = operand.strip("[]").partition("+")
        start = f"(u64){c_name(base)} + {offset or 0} + {element * self.bits // 8}"
        return f"shared_memory + (s32)({start})" if self.has("shared") else start

    def _ld(self):
        def load(k, register):
            where = self.address(self.operands[1], k)
            if self.has("param"):
                return write(register, self.kind, f"*({self.kind} *)({where})")
            return write(register, self.kind, f"LOAD({self.kind}, {where}, {self.line})")

        return "".join(starmap(load, enumerate(elements(self.operands[0]))))

    def _st(self):
        def store(k, register):
            where, value = self.address(self.operands[0], k), read(register, self.kind)
            return f"STORE({self.kind}, {where}, {value}, {self.line});"

        return "".join(starmap(store, enumerate(elements(self.operands[1]))))

    def _cvta(self):
        base = "(u64)shared_memory" if self.has("shared") else "0"
        return self.result(f"a {'-' if self.has('to') else '+'} {base}")

    def _mov(self):
        """It may also pack several registers into one, or unpack them."""
        targets, sources = map(elements, self.operands)
        if len(targets) == len(sources):
            return self.result("a")
        width = self.bits // max(len(targets), len(sources))
        if len(targets) > 1:
            whole = read(sources[0], self.kind)
            return "".join(
                write(t, f"u{width}", f"{whole} >> {k * width}") for k, t in enumerate(targets)
            )
        parts = (f"(u64){read(s, f'u{width}')} << {k * width}" for k, s in enumerate(sources))
        return write(targets[0], self.kind, " | ".join(parts))

    # Arithmetic

    def _cvt(self):
        target, value = self.kinds[0], f"{self.choice(TO_INTEGER) or ''}(a)"
        if self.is_float and target[0] != "f":  # it saturates, where C is undefined
            span = 2 ** int(target[1:])
            low, high = (-span // 2, span // 2 - 1) if target[0] == "s" else (0, span - 1)
            inside = f"{value} >= {high}.0 ? ({target}){high}ull : ({target}){value}"
            value = f"a != a ? 0 : {value} <= {low}.0 ? ({target}){low}ull : {inside}"
        return self.result(value, target)

    def _setp(self):
        how = self.modifiers[0]
        if how in ("nan", "num"):
            test = f"{'!' * (how == 'num')}isunordered(a, b)"
        else:
            test = f"a {COMPARISONS[how[:2]]} b"
            if self.is_float:
                test += " || isunordered(a, b)" if how[2:] else " && !isunordered(a, b)"
        joined = self.choice({"and": "& c", "or": "| c", "xor": "^ c"}) or ""
        return self.result(f"({test}) {joined}", "pred", c="pred")

    def _testp(self):
        tests = {"finite": "isfinite(a)", "infinite": "isinf(a)", "notanumber": "isnan(a)"}
        return self.result(f"{tests[self.modifiers[0]]} != 0", "pred")

    def _selp(self):
        return self.result("c ? a : b", c="pred")

    def _not(self):
        return self.result("!a" if self.kind == "pred" else "~a")

    def wide_product(self):
        shift = self.bits if self.has("hi") else 0
        return f"(({self.kind[0]}{2 * self.bits})a * b >> {shift})"

    def product(self):
        kind = f"{self.kind[0]}{2 * self.bits}" if self.has("wide") else self.kind
        return self.result(
            self.wide_product() + (" + c" if self.name == "mad" else ""), kind, c=kind
        )

    def with_carry(self):
        unsigned, sign = f"(u{self.bits})", "-" if self.name.startswith("sub") else "+"
        first, second = (self.wide_product(), "c") if self.name.startswith("mad") else ("a", "b")
        carried = "carry" if self.name.endswith("c") else "0"
        total = f"u128 sum = (u128){unsigned}{first} {sign} {unsigned}{second} {sign} {carried};"
        carry = f"carry = sum >> {self.bits} & 1;" if self.has("cc") else ""
        return self.result(f"({{ {total} {carry} sum; }})")

    # Bits

    def _shl(self):
        return self.result(f"b < {self.bits} ? a << b : 0", b="u32")

    def _shr(self):
        beyond = "-(a < 0)" if self.kind[0] == "s" else "0"
        return self.result(f"b < {self.bits} ? a >> b : {beyond}", b="u32")

    def _shf(self):
        count = "(c & 31)" if self.has("wrap") else "(c < 32 ? c : 32)"
        shift = f"<< {count} >> 32" if self.has("l") else f">> {count}"
        return self.result(f"((u64)b << 32 | a) {shift}")

    def _bfe(self):
        top = f"({self.kind})(a >> b << ({self.bits} - c))"
        return self.result(f"c ? {top} >> ({self.bits} - c) : 0", b="u8", c="u8")

    def _bfi(self):
        mask = "(((u128)1 << d) - 1 << c)"
        return self.result(f"b & ~{mask} | a << c & {mask}", c="u8", d="u8")

    def _bfind(self):
        zeros = "__builtin_clzll(a < 0 ? ~a : a)"
        place = f"{zeros} - {64 - self.bits}" if self.has("shiftamt") else f"63 - {zeros}"
        return self.result(f"(a < 0 ? ~a : a) ? {place} : -1", "u32")

    def _prmt(self):
        def byte(k):
            chosen = f"(s8)(((u64)b << 32 | a) >> 8 * (c >> {4 * k} & 7))"
            return f"(u32)(u8)({chosen} >> (c >> {4 * k} & 8 ? 7 : 0)) << {8 * k}"

        return self.result(" | ".join(map(byte, range(4))))

    def _lop3(self):
        rows = [row for row in range(8) if int(self.operands[4], 0) >> row & 1]
        terms = (" & ".join("~" * (~row >> 2 - k & 1) + "abc"[k] for k in range(3)) for row in rows)
        return self.result(" | ".join(terms) or "0")
