import gzip
import subprocess
import sys

import pytest

from torchopt import InputError
from torchopt.formats import text
from torchopt.formats.text import read_text, stem, suffix, write_text


def test_marks_line_ends_and_accents_are_made_uniform(saved):
    assert read_text(saved("\ufeffa\r\nb\rBe\u0301ziers\n")) == "a\nb\nBéziers\n"


def test_packed_text_is_read_back(tmp_path):
    write_text(path := tmp_path / "PR3.TSP.GZ", "é\n")
    assert gzip.decompress(path.read_bytes()).decode() == read_text(path) == "é\n"
    assert (stem(path), suffix(path)) == ("PR3", ".tsp")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a\nBéziers".encode("cp1252"), "a.csv", "line 2: this is not UTF-8"),
        ("a,b".encode("utf-16"), "a.csv", "line 1: this is not UTF-8"),
        (b" \n\n", "a.csv", "the file is empty"),
        (b"plain", "a.gz", "cannot be unpacked"),
        (gzip.compress(b"1 2 3" * 99, mtime=0)[:-12], "a.gz", "cannot be unpacked"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(saved, content, name, message):
    with pytest.raises(InputError, match=message):
        read_text(saved(content, name))


@pytest.mark.parametrize(("pack", "name"), [(bytes, "big.txt"), (gzip.compress, "big.gz")])
def test_the_size_limit_holds_after_unpacking(saved, monkeypatch, pack, name):
    monkeypatch.setattr(text, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="more than the limit"):
        read_text(saved(pack(b"0" * 10_001), name))


def test_reading_needs_only_numpy():
    script = (
        "import sys; from torchopt.formats import cities, graphs, solutions;"
        "sys.exit(bool({'torch', 'pandas', 'scipy', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
