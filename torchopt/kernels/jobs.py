"""Jobs: NamedTuples of tensors, numbers and more NamedTuples."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

Task = Callable[[Any, Any, int, int], None]


def map_tensors(change: Callable[[Tensor], Any], job: Any) -> Any:
    """Return a job like this one, with `change` applied to each tensor."""
    if isinstance(job, tuple):
        parts = [map_tensors(change, part) for part in job]
        return type(job)(*parts) if hasattr(job, "_fields") else tuple(parts)
    return change(job) if isinstance(job, Tensor) else job


def types_of(job: Any) -> Any:
    """Return the types that a compiled kernel depends on, more quickly than the compiler does."""
    if isinstance(job, tuple):
        return type(job), *map(types_of, job)
    if isinstance(job, Tensor):
        is_column_major = job.ndim > 1 and job.transpose(0, -1).is_contiguous()
        return str(job.dtype), job.ndim, job.is_contiguous() or 2 * is_column_major, job.is_cuda
    return type(job).__name__


def classes_of(job: Any) -> Iterator[type]:
    """Yield the classes of a job and of the tuples in it, outermost first."""
    if isinstance(job, tuple):
        yield type(job)
        for part in job:
            yield from classes_of(part)


def tensors_of(
    job: Any, name: str = "rows", *, scratch: bool = True
) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor with its field's name. Without `scratch`, skip a class's `SCRATCH`."""
    if isinstance(job, Tensor):
        yield name, job
    elif isinstance(job, tuple):
        for field, part in zip(getattr(job, "_fields", [name] * len(job)), job, strict=True):
            if scratch or field not in getattr(job, "SCRATCH", ()):
                yield from tensors_of(part, field, scratch=scratch)
