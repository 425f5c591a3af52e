"""Reading and writing text files, and comparing the names in them."""

import gzip
import re
import unicodedata
import zlib
from pathlib import Path

from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, atomic_path

MAX_BYTES = 10**9


def read_text(path: FilePath, encoding: str | None = None, remedy: str = "") -> str:
    """Return a file's text, unpacked if it is .gz. `remedy` says how to name an encoding."""
    try:
        text = _read_bytes(Path(path)).decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"this is not {encoding or 'UTF-8'} text; save it as UTF-8"
        raise InputError(
            f"{cause} (in a spreadsheet, as 'CSV UTF-8'){remedy}", path, line
        ) from None
    except (LookupError, UnicodeError):
        raise InputError(f"cannot read the encoding {encoding!r}; try cp1252", path) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"cannot be unpacked: {error}", path) from None
    if not text or text.isspace():
        raise InputError("the file is empty", path)
    return normalize(text)


def normalize(text: str) -> str:
    """Convert line endings to line feeds, and Unicode to its composed form (NFC)."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def _read_bytes(path: Path) -> bytearray:
    data, size = bytearray(), path.stat().st_size
    with gzip.open(path) if _packed(path) else path.open("rb") as file:
        if _packed(path):  # measure it first, so that too large a file takes no memory
            size = file.seek(MAX_BYTES + 1)
            file.seek(0)
        while max(size, len(data)) <= MAX_BYTES:
            if not (chunk := file.read(1 << 20)):
                return data
            data += chunk
    raise InputError(f"the file holds more than the limit of {MAX_BYTES / 1e9:g} GB of text", path)


def write_text(path: FilePath, text: str, encoding: str = "utf-8") -> None:
    """Write a file whole or not at all, packed if its name ends in .gz."""
    data = text.encode(encoding, errors="replace")  # file names need not be valid Unicode
    with atomic_path(path) as scratch:
        scratch.write_bytes(gzip.compress(data) if _packed(path) else data)


def stem(path: FilePath) -> str:
    """Return the name without its suffixes: pr1002 for pr1002.tsp.gz."""
    return _unpacked(path).stem


def suffix(path: FilePath) -> str:
    """Return the suffix that tells the format: .tsp for PR1002.TSP.GZ."""
    return _unpacked(path).suffix.lower()


def excerpt(text: str) -> str:
    """Quote a user's text for a message, shortened and on one line."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def fold(name: str) -> str:
    """Prepare a name for comparison: no letter case or wide forms, and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words_of(name: str) -> list[str]:
    """Split a column's name into folded words: "pos" and "x" for posX, pos_x and Pos (X)."""
    return re.findall(r"[^\W_]+|#", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def _packed(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _unpacked(path: FilePath) -> Path:
    return Path(Path(path).stem) if _packed(path) else Path(path)
