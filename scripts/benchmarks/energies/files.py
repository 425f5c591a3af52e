"""Read the public instances."""

from pathlib import Path


def rows(path):
    """Return the words of each line that is neither empty nor a comment."""
    lines = Path(path).read_text().splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]
