"""The readers' processor time on large files, beside pandas and NumPy reading the bare numbers."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from torchopt.formats.cities import read_cities
from torchopt.formats.graphs import read_gset


def write(path: Path, header: str, rows: Iterable[Iterable[object]], separator: str) -> None:
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines(separator.join(map(str, row)) + "\n" for row in rows)


def seconds(read: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.process_time()
    read(*arguments, **options)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cities", type=int, default=85_900)
    parser.add_argument("--edges", type=int, default=1_000_000)
    parser.add_argument("--side", type=int, default=5_000, help="rows of the distance matrix")
    sizes = parser.parse_args()

    rng = np.random.default_rng(0)
    points = [(i, *xy) for i, xy in enumerate(rng.random((sizes.cities, 2)).round(6).tolist(), 1)]
    hops = rng.integers(1, 1000, sizes.edges).tolist()
    edges = [(i, i + hop, hop % 7 - 3) for i, hop in enumerate(hops, 1)]
    some_rows = rng.integers(1, 10_000, (50, sizes.side)).astype(str).tolist()
    matrix = [[*some_rows[i % 50][:i], "0", *some_rows[i % 50][i + 1 :]] for i in range(sizes.side)]
    names = [f"c{i}" for i in range(sizes.side)]
    explicit = f"DIMENSION: {sizes.side}\nEDGE_WEIGHT_FORMAT: FULL_MATRIX\nEDGE_WEIGHT_SECTION"
    files = {
        "points.tsp": ("EDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION", points),
        "points.csv": ("id,x,y", points),
        "graph.txt": (f"{sizes.edges + 1000} {sizes.edges}", edges),
        "matrix.atsp": (explicit, matrix),
        "matrix.csv": (",".join(names), matrix),
    }

    print("| File | MB | torchopt | pandas.read_csv | numpy.loadtxt |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (header, rows) in files.items():
            path, skip = Path(folder, name), header.count("\n") + 1
            separator = "," if path.suffix == ".csv" else " "
            write(path, header, rows, separator)
            times = [
                seconds(read_gset if path.suffix == ".txt" else read_cities, path),
                seconds(pd.read_csv, path, sep=separator, skiprows=skip, header=None),
                seconds(np.loadtxt, path, delimiter=separator, skiprows=skip),
            ]
            cells = " | ".join(f"{taken:.2f} s" for taken in times)
            print(f"| {name} | {path.stat().st_size / 1e6:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
