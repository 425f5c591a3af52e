"""A study's tables as CSV."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from torchopt.formats.tables import format_csv, write_csv
from torchopt.runtime.files import atomic_path

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 1 << 16


def write_frame(path: Path, frame: pd.DataFrame) -> None:
    """Write a small table, with empty cells for its missing values."""
    cells = frame.astype(object).where(frame.notna(), None)
    write_csv(path, list(frame.columns), cells.itertuples(index=False))


def write_by_criterion(path: Path, labels: list[str], columns: dict[str, np.ndarray]) -> None:
    """Write a CSV row for each entry of the arrays [replicates, criteria, budget].

    There may be millions, so they are formatted by the block and never held whole as text.
    """
    encoding = "utf-8" if "".join(labels).isascii() else "utf-8-sig"
    replicates, _, budget = columns["regret"].shape
    step = max(1, _ROWS_AT_ONCE // budget)
    line = "\n" + "".join(",%.4g" if "seconds" in name else ",%.12g" for name in columns)
    with atomic_path(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        file.write(",".join(["criterion", *columns]))
        for place, label in enumerate(labels):
            opening = "\n" + format_csv([label], []).rstrip("\n")
            for start in range(0, replicates, step):
                block = np.stack([a[start : start + step, place] for a in columns.values()], -1)
                text = line * (block.size // len(columns)) % tuple(block.ravel().tolist())
                file.write(text.replace("nan", "").replace("\n", opening))
        file.write("\n")
