"""These are the checks that `torchopt doctor` makes."""

import os
import platform
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

import torchopt as to
from torchopt.annealing.budget import Budget
from torchopt.annealing.problem import Problem
from torchopt.annealing.search import Request
from torchopt.annealing.selection import open_search, pace
from torchopt.kernels import cache, cuda, cuda_compiler, verdicts
from torchopt.kernels.errors import KernelError
from torchopt.runtime.devices import CPU

PACKAGES = ("torchopt-engine", "torch", "numba", "numpy", "scipy", "botorch", "numba-cuda-mlir")
KERNEL_REMEDY = "update the NVIDIA driver and numba-cuda-mlir; until then, use --device cpu"


class Finding(NamedTuple):
    subject: str
    detail: str
    remedy: str | None = None  # only for a fault

    def __str__(self) -> str:
        line = f"{self.subject:<24}{self.detail}"
        return line if self.remedy is None else f"{line}\n{'':<24}Remedy: {self.remedy}"


def findings() -> Iterator[Finding]:
    yield Finding("Python", f"{platform.python_version()} on {platform.platform()}")
    for package in PACKAGES:
        try:
            yield Finding(package, version(package))
        except PackageNotFoundError:
            yield Finding(package, "not installed")
    folder = cache.folder()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    is_writable = os.access(nearest, os.W_OK)
    remedy = None if is_writable else "set NUMBA_CACHE_DIR to a folder that can be written to"
    yield Finding("compiled kernels", str(folder), remedy)
    yield Finding("cpu", f"{torch.get_num_threads()} threads")
    yield from _rates(CPU)
    if not torch.cuda.is_available():
        yield _no_gpu()
        return
    verdicts.forget_faults()
    for index in range(torch.cuda.device_count()):
        yield from _gpu(torch.device("cuda", index))


def _no_gpu() -> Finding:
    if not shutil.which("nvidia-smi"):
        return Finding("cuda", "no GPU")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Finding("cuda", "CUDA_VISIBLE_DEVICES hides every GPU")
    if torch.version.cuda is None:
        remedy = "install a CUDA build of PyTorch: see pytorch.org/get-started"
        return Finding("cuda", "there is an NVIDIA driver, but PyTorch is a CPU build", remedy)
    remedy = f"see that nvidia-smi lists a card, and a driver for CUDA {torch.version.cuda}"
    return Finding("cuda", "there is an NVIDIA driver, but PyTorch finds no GPU", remedy)


def _gpu(device: torch.device) -> Iterator[Finding]:
    card = torch.cuda.get_device_properties(device)
    sizes = f"{card.multi_processor_count} multiprocessors, {card.total_memory / 1e9:.0f} GB"
    yield Finding(str(device), f"{card.name}, capability {card.major}.{card.minor}, {sizes}")
    if obstacle := cuda_compiler.obstacle(device):
        yield Finding("  kernels", "none can run", obstacle)
        return
    for name, work in WORK.items():
        cuda.kernels.clear()  # so that it holds just those of this work
        yield _trial(f"  {name}", work, device)
    yield from _rates(device)


def _trial(subject: str, work: Callable[[torch.device], object], device: torch.device) -> Finding:
    try:
        with warnings.catch_warnings(action="ignore"):  # of runs too short to mean anything
            work(device)
        for kernel in cuda.kernels.values():  # some work goes on without one that fails
            kernel.require_sound()
    except KernelError as error:
        return Finding(subject, str(error).partition("; see `")[0], KERNEL_REMEDY)
    if not cuda.kernels:
        return Finding(subject, "no kernel could be launched", KERNEL_REMEDY)
    checked = (f"{k.name} ({k.capacity:,} at once)" for k in cuda.kernels.values())
    return Finding(subject, f"agrees with the CPU: {', '.join(dict.fromkeys(checked))}")


def _rates(device: torch.device) -> Iterator[Finding]:
    budget = Budget(steps=1)
    for name, problem in ("TSP, 1,000 cities", _tour()), ("max-cut, 2,000 nodes", _cut()):
        with suppress(KernelError):  # it has been reported
            search = open_search(problem, Request(device, budget, engine="fused"))
            rate = search.chains * pace(search, search.chains, seconds=0.05)
            yield Finding(f"  {name}", f"{rate:.1e} proposals a second")


def _tour() -> Problem:
    return to.TSP(np.random.default_rng(0).integers(0, 2000, (1000, 2)), metric="euc_2d")


def _cut() -> Problem:
    edges = scipy.sparse.triu(scipy.sparse.random_array((2000, 2000), density=0.01, rng=0), 1) > 0
    return to.MaxCut((edges + edges.T).astype(int))


def _assignment() -> Problem:
    return to.QAP(*np.random.default_rng(0).integers(0, 9, (2, 12, 12)))


def _own_energy() -> Problem:
    def clashes(colours: torch.Tensor) -> torch.Tensor:
        return (colours == colours.roll(1, 1)).sum(1)

    return to.Energy(clashes, to.variables.Labels(20, 3))


def _look_ahead(device: torch.device) -> None:
    """Run a study, since one small optimiser does its scan on the CPU."""
    paths = to.studies.Paths("matern52", 1, 16, 0.05)
    study = to.studies.Study(["two_step_ei"], replicates=2, budget=4, paths=paths)
    to.studies.run_study(study, device=device, progress=False)


def _spin_glass(device: torch.device) -> None:
    ladder = to.MaxCut(np.eye(200, k=1) + np.eye(200, k=3))
    to.anneal(ladder, steps=1000, chains=32, strategy="recombination", seed=0, device=device)


def _annealing(problem: Callable[[], Problem], steps: int) -> Callable[[torch.device], object]:
    return lambda device: to.anneal(problem(), steps=steps, chains=4, seed=0, device=device)


# A small run of each kind. Any other kernel is checked when it is first used.
WORK = {
    "tours": _annealing(_tour, 20_000),
    "max-cut": _annealing(_cut, 20_000),
    "replicas": lambda device: to.sample(_cut(), [50, 60], 1, chains=4, thin=64, device=device),
    "spin glass": _spin_glass,
    "penalties": _annealing(lambda: to.QUBO(9 - np.diag(np.arange(18, 30))), 1000),
    "assignment": _annealing(_assignment, 1000),
    "your own energy": _annealing(_own_energy, 100),
    "look-ahead": _look_ahead,
}
