"""A study's chunks are dealt to the ranks, and rank 0 keeps each as it comes."""

import platform
from contextlib import ExitStack
from copy import copy
from functools import partial
from importlib.metadata import version
from typing import Any

import torch

import torchopt
from torchopt.runtime.devices import Device
from torchopt.runtime.errors import whole_number
from torchopt.runtime.files import FilePath
from torchopt.runtime.progress import notice, progress_bar
from torchopt.runtime.ranks import join_ranks
from torchopt.studies.results.results import Results
from torchopt.studies.settings.study import Study
from torchopt.studies.simulate import chunks
from torchopt.studies.simulate.simulation import Simulation
from torchopt.studies.storage.folder import VERSION, Chunk, Folder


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
        simulation, origin = (
            Simulation(study, ranks.device, device != "auto"),
            _origin(ranks.device),
        )
        with progress_bar("study", ranks.leads and progress) as update:
            finished = study.replicates - sum(map(len, waiting))
            for at in range(ranks.rank, len(waiting) + ranks.rank, ranks.size):
                update(finished / study.replicates, f"{finished:,} replicates")
                mine = waiting[at : at + 1]
                shares = ranks.all_gather(
                    [Chunk(part, simulation.run(part), origin) for part in mine]
                )
                new = [chunk for share in shares for chunk in share]
                if folder is not None:
                    ranks.on_leader(partial(folder.write, new))
                done += new
                finished += sum(len(chunk.replicates) for chunk in new)
            update(1.0, f"{study.replicates:,} replicates")
        results = Results(settings, done)
        if out is not None:
            ranks.on_leader(partial(results.save, out))
    return results


def _resume(
    folder: Folder | None, study: Study, held: ExitStack
) -> tuple[dict[str, Any], list[Chunk]]:
    if folder is None:
        return study.describe(), []
    settings, done = held.enter_context(folder.claimed(study)), folder.read()
    if finished := sum(len(chunk.replicates) for chunk in done):
        notice(f"resuming: {finished:,} of {settings['replicates']:,} replicates are done")
    return settings, done


def _origin(device: torch.device) -> dict[str, str]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return {
        "device": f"{device.type} ({name})",
        "torchopt": torchopt.__version__,
        "format": str(VERSION),
        "python": platform.python_version(),
    } | {package: version(package) for package in ("torch", "botorch", "numpy", "numba")}
