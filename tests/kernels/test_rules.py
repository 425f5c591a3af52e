import subprocess
import sys

import pytest

from torchopt.kernels.rules import kernel
from torchopt.kernels.threads import in_threads

PROGRAM = """
import sys
from rules import step
from torchopt.kernels.rules import kernel

def run(x):
    return step(x)

run.__module__ = "torchopt.example"  # only the package's own kernels are announced
sys.modules[run.__module__] = sys.modules[__name__]
print(kernel(run)(1))
"""
RULES = "from torchopt.kernels.rules import rule\n@rule\ndef step(x):\n    return x + {}\n"


def test_a_kernel_is_compiled_once_and_again_when_a_rule_in_another_file_changes(tmp_path):
    def run(increment):
        (tmp_path / "rules.py").write_text(RULES.format(increment))
        command = [sys.executable, "-B", tmp_path / "program.py"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return int(done.stdout), "compiling" in done.stderr

    (tmp_path / "program.py").write_text(PROGRAM)
    assert [run(1), run(1), run(5)] == [(2, True), (2, False), (6, True)]


def test_an_error_in_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_threads(lambda thread, threads: 1 / (thread - 2), 3)


def test_a_kernel_runs_where_no_folder_can_be_written_to(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2
