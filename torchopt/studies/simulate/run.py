"""Running a study: its chunks are dealt to the ranks, and rank 0 stores each as it finishes."""

import platform
from contextlib import ExitStack
from copy import copy
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import torch

import torchopt
from torchopt.runtime.devices import Device
from torchopt.runtime.errors import whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice, progress_bar
from torchopt.runtime.ranks import Ranks, join_ranks
from torchopt.studies.results.results import Results
from torchopt.studies.settings.study import Study
from torchopt.studies.simulate import chunks
from torchopt.studies.simulate.simulation import Simulation
from torchopt.studies.storage.folder import VERSION, Chunk, Folder, count_replicates


def run_study(
    study: Study | FilePath,
    out: FilePath | None = None,
    *,
    device: Device = "auto",
    chunk_size: int | None = None,
    distributed: bool = False,
    progress: bool | None = None,
) -> Results:
    """Run a study, and return its results.

    Args:
        study: A `Study`, or the path of a TOML file that holds one.
        out: A folder for the finished chunks, from which the same call resumes, and for the tables,
            the figures and the report.
        device: "auto" takes a GPU if the study is large enough to gain from it.
        chunk_size: How many replicates advance together. By default, as many as fit.
        distributed: Whether to share the chunks among the ranks of a `torchrun` job.
        progress: Whether to show a bar. By default it is shown on a terminal.

    Returns:
        The results, on every rank.

    Example:
        >>> from torchopt.studies import Paths, Study, run_study
        >>> results = run_study(Study(["random", "ei"], 200, 8, paths=Paths(points=32)))
        >>> bool(results.compare().loc["ei", "difference_high"] < 0)
        True
    """
    study = study if isinstance(study, Study) else Study.read(study)
    stays = device == "auto" and not chunks.gains_from_a_gpu(study)
    ranks = join_ranks(distributed, "cpu" if stays else device)
    asked = None if chunk_size is None else whole_number("the chunk size", chunk_size, 1)
    chunks.require_room_for_results(study)
    size = min(ranks.all_gather(chunks.chunk_size(study, ranks.device, ranks.size, asked)))
    folder = None if out is None else Folder(out)

    with ExitStack() as held:
        settings, done = ranks.on_leader(partial(_resume, folder, study, held))
        study = copy(study)
        study.initial_points = settings["initial_points"]  # an old folder keeps its own default
        waiting = chunks.missing_chunks(study.replicates, size, (c.replicates for c in done))
        simulation = Simulation(study, ranks.device, device != "auto")
        with progress_bar("study", ranks.leads and progress) as update:
            for start in range(0, len(waiting), ranks.size):
                finished = count_replicates(done)
                update(finished / study.replicates, f"{finished:,} replicates")
                done += _run_round(simulation, waiting[start : start + ranks.size], ranks, folder)
            update(1.0, f"{study.replicates:,} replicates")
        results = Results(settings, done)
        if out is not None:
            ranks.on_leader(partial(results.save, out))
    return results


def _run_round(
    simulation: Simulation, parts: list[range], ranks: Ranks, folder: Folder | None
) -> list[Chunk]:
    """Run one of the `parts` on each rank, store the chunks, and return them on every rank."""
    mine = None
    if ranks.rank < len(parts):
        mine = Chunk(parts[ranks.rank], simulation.run(parts[ranks.rank]), _origin(ranks.device))
    new = [chunk for chunk in ranks.all_gather(mine) if chunk is not None]
    if folder is not None:
        ranks.on_leader(partial(folder.write, new))
    return new


def _resume(
    folder: Folder | None, study: Study, held: ExitStack
) -> tuple[dict[str, Any], list[Chunk]]:
    """Lock the folder until `held` closes, and return its settings and its finished chunks."""
    if folder is None:
        return study.describe(), []
    settings, done = held.enter_context(folder.claimed(study)), folder.read()
    if finished := count_replicates(done):
        notice(f"resuming: {finished:,} of {settings['replicates']:,} replicates are done")
    return settings, done


@cache
def _origin(device: torch.device) -> dict[str, str]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return {
        "device": f"{device.type} ({name})",
        "torchopt": torchopt.__version__,
        "format": str(VERSION),
        "python": platform.python_version(),
    } | {package: version(package) for package in ("torch", "botorch", "numpy", "numba")}
