"""A command checks the files that it will write before it starts the work, not after."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from torchopt.plots.saving import check_plot_format
from torchopt.runtime.errors import InputError


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse any option's file that cannot be written, is an input, or is another option's."""
    taken = [("an input", path) for path in inputs if path is not None]
    for option, path in outputs.items():
        if path is None:
            continue
        for role, other in taken:
            if _same_file(path, other):
                raise InputError(f"{option} would overwrite {role}; choose another name", path)
        taken.append((f"the file of {option}", path))
        if option == "--plot":
            check_plot_format(path)
        if path.exists() and not path.is_file():
            raise InputError(f"{option} needs the name of an ordinary file", path)
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
            if path.exists():
                path.open("ab").close()
        except OSError as error:
            raise InputError(f"{option} cannot be written: {error.strerror}", path) from None


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
