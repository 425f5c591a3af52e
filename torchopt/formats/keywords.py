"""The grammar of TSPLIB files: "KEYWORD: value" lines, and sections of numbers."""

import re
from collections.abc import Collection

import numpy as np

from torchopt.formats.blocks import Block, check_size
from torchopt.formats.ids import as_indices
from torchopt.formats.text import excerpt
from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath

_FIRST = re.compile(
    r"[^\S\n]*+(?!(?ai:inf|infinity|nan)\b)([^\W\d]\w*|#|```\w*)[^\S\n]*[:=]?[^\S\n]*"
)
_LATER = re.compile("\n" + _FIRST.pattern)  # far faster than ^ on a large file


class Keywords(dict[str, Block]):
    """Maps each keyword of a file to what follows it, and refuses any that is not `known`."""

    def __init__(
        self, text: str, path: FilePath, known: Collection[str], types: Collection[str]
    ) -> None:
        self.path = path
        found = [match for match in (_FIRST.match(text), *_LATER.finditer(text)) if match]
        if not found or text[: found[0].start()].strip():
            raise InputError(
                "expected a TSPLIB file, which starts with a keyword such as NAME", path, 1
            )
        line = 1 + text.count("\n", 0, found[0].end())
        for match, following in zip(found, [*found[1:], None], strict=True):
            if (key := match[1].upper()) == "EOF":
                if late := re.search(r"\b\w{1,30}_SECTION", text[match.end() :]):
                    raise InputError(f"{late[0]} comes after this EOF", path, line)
                break
            end = following.start() if following else len(text)
            block = Block(text[match.end() : end], path, line)
            line += block.text.count("\n") + 1
            if key in self and self[key].text.split() != block.text.split():
                raise block.error(f"{key} was already given on line {self[key].line}")
            if key in known or key in ("NAME", "TYPE", "DIMENSION"):
                self[key] = block
            elif key != "COMMENT" and key[0] not in "#`" and (self or _is_keyword(match[0])):
                self.choice("TYPE", types, default="")  # a wrong type is the deeper cause
                raise block.error(f"{excerpt(match[1])} is not supported in this kind of file")
            if not key.endswith("_SECTION"):
                _check_one_line(block)
        self.choice("TYPE", types, default="")

    def value(self, key: str) -> str:
        return self[key].text.strip() if key in self else ""

    def choice(self, key: str, options: Collection[str], default: str | None = None) -> str:
        """Return the first word after `key`, which must be one of `options`."""
        words = self.value(key).upper().split()
        if not words and default is not None:
            return default
        if not words or words[0] not in options:
            cause = f"{excerpt(words[0])} is not supported" if words else "is missing"
            line = self[key].line if key in self else None
            raise InputError(
                f"{key} {cause}; expected one of {', '.join(options)}", self.path, line
            )
        return words[0]

    def section(self, key: str) -> Block:
        if key not in self:
            raise InputError(f"{key} is missing", self.path)
        return self[key]

    def dimension(self) -> int | None:
        if "DIMENSION" not in self:
            return None
        block = self["DIMENSION"]
        if len(numbers := block.numbers()) != 1:
            raise block.error("DIMENSION must be one whole number")
        return check_size(numbers[0], "DIMENSION", block)


def read_ids(block: Block, size: int, first: int = 1) -> np.ndarray:
    """Return a section's cities counted from 0, with -1 kept where it ends a list."""
    ids = block.numbers()
    ends = ids == -1
    indices = as_indices(np.where(ends, first, ids), "city", block.error_at_number, size, first)
    return np.where(ends, -1, indices)


def _is_keyword(start: str) -> bool:
    """Return whether a line above the first known keyword is a keyword too, and not a title."""
    return start.rstrip().upper().endswith("_SECTION") or (start.isupper() and ":" in start)


def _check_one_line(block: Block) -> None:
    _, _, below = block.text.partition("\n")
    if below.strip():
        rest = Block(below, block.path, block.line + 1)
        found = excerpt(below.strip().partition("\n")[0])
        raise rest.error_at_row(f"found {found} outside any section, such as NODE_COORD_SECTION", 0)
