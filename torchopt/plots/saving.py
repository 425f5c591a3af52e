"""These functions write figures to files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from torchopt.runtime.errors import InputError
from torchopt.runtime.files import FilePath, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_plot_format(path: FilePath) -> None:
    """Refuse a name that `save_figure` could not write, without the wait for Matplotlib."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"the name of a plot must end in one of {', '.join(SUFFIXES)}", path)


def save_figure(figure: Figure, path: FilePath) -> None:
    check_plot_format(path)
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower(), dpi=130)
