import json
import shlex

import pytest
from typer.testing import CliRunner

from torchopt.cli.main import app

FILES = {
    "ring.csv": "name,x,y\nAa,0,0\n=Bb,2,1\nCé,1,0\nDd,0,1\nEe,2,0\nFf,1,1\n",
    "square.txt": "4 5\n1 2 1\n2 3 1\n3 4 1\n1 4 1\n1 3 1\n",
    "q.sparse": "3 5\n1 1 -3\n2 2 -2\n3 3 -4\n1 3 2\n1 2 -1\n",
    "rooms.dat": "3\n0 5 1\n5 0 0\n1 0 0\n0 9 2\n9 0 1\n2 1 0\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, which holds one small instance for each command."""
    for name, text in FILES.items():
        (tmp_path / name).write_bytes(text.encode())
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command():
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def solve(command):
    """Run a command briefly, and parse what it prints with --json."""

    def solve(line, steps=2000):
        options = f"--steps {steps} --chains 2 --seed 0 --strategy independent --json"
        return json.loads(command(f"{line} {options}").stdout)

    return solve
