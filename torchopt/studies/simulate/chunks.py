"""How many replicates advance together, and whether a GPU would advance them faster."""

import math
from collections.abc import Iterable

import torch

from torchopt.bayes.acquisitions.builtin import ei, random, three_step_ei, widened_ei
from torchopt.bayes.acquisitions.criterion import Criterion
from torchopt.runtime.devices import CPU, free_memory, require_memory
from torchopt.studies.objectives.paths import Paths
from torchopt.studies.settings.study import Study

# Larger chunks are no faster, lose more to a kill, and spread less evenly over ranks.
_MOST_KNOWN = {"cpu": 256, "cuda": 8192}
_MOST_REFITTED = {"cpu": 64, "cuda": 512}
_CPU_BYTES = 1 << 29
_CPU_BYTES_KNOWN = 1 << 27  # larger temporaries come fresh from the system, a page fault at a time
_BOX_CANDIDATES = 1024
_MOST_ONE_BY_ONE = 16  # where each replicate has a model or an acquisition function of its own
_GPU_START = 2e10  # bytes that a CPU works through while a GPU starts


def gains_from_a_gpu(study: Study) -> bool:
    """Return whether the replicates advance as one batch, and are enough to pay for a GPU's start.

    A criterion of the user's own may do any amount of work, so it always gets the GPU.
    """
    if _goes_one_by_one(study):
        return False
    decisions = study.replicates * len(study.criteria) * (study.budget - study.initial_points)
    is_known = all(criterion.is_built_in for criterion in study.criteria)
    return not is_known or decisions * _working_bytes(study) > _GPU_START


def chunk_size(study: Study, device: torch.device, ranks: int, asked: int | None) -> int:
    """Return the replicates in a chunk: the number `asked` for, or a power of two that fits."""
    each, free = _working_bytes(study), free_memory(device)
    fitting = free // each
    remedy = f"a chunk size of {fitting:,} would fit"
    if not fitting:
        remedy = "use fewer points or fantasies"
    size = min(asked or 1, study.replicates)
    require_memory(size * each, device, f"a chunk of {size:,} replicates", remedy)
    if asked is not None:
        return size
    most = (_MOST_REFITTED if study.model.refit else _MOST_KNOWN)[device.type]
    if not study.model.refit:  # a refit's rounding may depend on its chunk, so that must not vary
        most = min(most, 2 * math.ceil(study.replicates / ranks) - 1)
    most = min(most, _MOST_ONE_BY_ONE) if _goes_one_by_one(study) else most
    on_cpu = _CPU_BYTES if study.model.refit else _CPU_BYTES_KNOWN
    room = free // 2 if device.type == "cuda" else min(free, on_cpu)
    return 1 << (max(1, min(most, room // each)).bit_length() - 1)


def require_room_for_results(study: Study) -> None:
    """Refuse a study whose table of results would not fit in memory."""
    each = 3 * 8 * len(study.criteria) * study.budget * (study.objective.dimensions + 12)
    job = f"the table of {study.replicates:,} replicates"
    remedy = f"{free_memory(CPU) // each:,} replicates would fit"
    require_memory(each * study.replicates, CPU, job, remedy)


def missing_chunks(replicates: int, size: int, done: Iterable[range]) -> list[range]:
    """Return the replicates that are not `done`, cut at the multiples of `size`."""
    chunks, start = [], 0
    for finished in [*sorted(done, key=lambda chunk: chunk.start), range(replicates, replicates)]:
        while start < finished.start:
            chunks.append(range(start, min(finished.start, start + size - start % size)))
            start = chunks[-1].stop
        start = finished.stop
    return chunks


def _goes_one_by_one(study: Study) -> bool:
    return study.model.name is not None or any(each.is_class for each in study.criteria)


def _working_bytes(study: Study) -> int:
    """Return an upper estimate of the bytes that one replicate needs at a time."""
    objective, n = study.objective, study.budget
    m = objective.points if isinstance(objective, Paths) else _BOX_CANDIDATES
    model = m * (n + 24)
    if study.model.refit:
        model = m * (12 * n + 8 * objective.dimensions + 24) + 72 * n * n
    joint = m if isinstance(objective, Paths) else m // 4
    return 8 * (model + max(_criterion_floats(c, joint, study) for c in study.criteria))


def _criterion_floats(criterion: Criterion, m: int, study: Study) -> int:
    if criterion.function in (ei, widened_ei, random) or criterion.is_class:
        return 0
    options = criterion.options if criterion.is_built_in else {}
    fantasies, paths = options.get("num_fantasies", 32), options.get("num_paths", 0)
    covariances = 8 if study.model.refit else 2 if criterion.is_built_in else 4
    floats = m * (covariances * m + 12 * fantasies) + (m * (8 * paths + 2 * m) if paths else 0)
    return floats * (fantasies if criterion.function is three_step_ei else 1)
