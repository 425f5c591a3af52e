"""The CUDA driver, the check on first use, and the faults that the simulator must catch."""

import warnings
from typing import NamedTuple

import numba
import pytest
import torch

from torchopt.kernels import cpu, cuda, cuda_compiler, verdicts
from torchopt.kernels.clock import compile_clock
from torchopt.kernels.errors import KernelError
from torchopt.kernels.jit import device_function, method
from torchopt.kernels.lanes import bits_of, f32, first_lane, float_of, lane, lanes, sync, times
from torchopt.kernels.launch import capacity, launch, worker_count

pytestmark = pytest.mark.gpu
simulated = pytest.mark.simulated_gpu
SOUND, NO_SYNC, OVERRUN, SHARED_SCRATCH, HALF_VOTE, COUNTS_LANES = range(6)


class Reversal(NamedTuple):
    scratch: torch.Tensor
    flaw: int

    SCRATCH = ("scratch",)


@device_function
def reverse(job, row, index, worker):
    size, worker = len(row), 0 if job.flaw == SHARED_SCRATCH else worker
    for k in range(lane(), size, lanes()):
        job.scratch[worker, k] = row[k] + lanes()
    if job.flaw == HALF_VOTE and lane() >= 16:
        first_lane(True)
    if job.flaw != NO_SYNC:
        sync()
    for k in range(lane(), size + (job.flaw == OVERRUN), lanes()):
        row[k] = job.scratch[worker, size - 1 - k] - (1 if job.flaw == COUNTS_LANES else lanes())


def reversed_rows(flaw=SOUND, device="cuda", count=70, dtype=torch.int32, **options):
    rows = torch.arange(count * 40, dtype=dtype, device=device).view(count, 40)
    expected = rows.flip(1)
    job = Reversal(rows.new_zeros(worker_count(rows.device, True), 40), flaw)
    launch(reverse, job, rows, **options)
    return rows.equal(expected)


@pytest.fixture
def new_process(monkeypatch):
    """Call it to forget all but what is on disk. No verdict is there at first."""
    disk = {}
    monkeypatch.setattr(verdicts, "recall", disk.get)
    monkeypatch.setattr(verdicts, "remember", disk.__setitem__)
    monkeypatch.setattr(cuda, "kernels", {})
    return cuda.kernels.clear


@pytest.mark.parametrize("options", [{}, {"hot_rows": True}, {"serial": True}], ids=str)
def test_every_row_is_done_without_a_warning_whatever_the_grid(options):
    with warnings.catch_warnings(action="error"):
        assert all(reversed_rows(workers=workers, **options) for workers in (0, 1, 5, 33))


@pytest.mark.skipif("torch.cuda.device_count() < 2")
def test_two_cards_serve_one_process():
    assert all(reversed_rows(device=device) for device in ("cuda:0", "cuda:1", "cuda:0"))


def test_a_second_set_of_types_compiles_off_the_clock(new_process, monkeypatch):
    reversed_rows()
    compile, is_timed = cuda_compiler.Compiled.__init__, []

    def watched(*arguments):
        is_timed.append(compile_clock.seconds() < compile_clock.seconds())
        compile(*arguments)

    monkeypatch.setattr(cuda_compiler.Compiled, "__init__", watched)
    assert reversed_rows(dtype=torch.int16)
    assert is_timed == [True]


def test_the_kernel_that_is_checked_is_the_one_that_runs(new_process):
    rows = torch.arange(12, dtype=torch.int32, device="cuda").view(2, 6)
    launch(reverse, Reversal(rows.new_zeros(2, 40), SOUND), rows[:, 1::2])
    [kernel] = cuda.kernels.values()
    assert len(kernel.compiled._dispatcher.signatures) == 1
    assert rows[1].tolist() == [6, 11, 8, 9, 10, 7]


def test_a_sound_kernel_is_compared_with_the_cpu_only_once(new_process, monkeypatch):
    assert reversed_rows()
    new_process()
    method(lambda value: None)  # what else a process has imported must not count
    monkeypatch.delattr(cpu, "launch")
    assert reversed_rows()


@pytest.mark.failing_kernel
def test_a_kernel_that_disagrees_is_refused_from_then_on(new_process):
    for flaw in (COUNTS_LANES, SOUND):
        with pytest.raises(KernelError, match="the reverse kernel disagrees with the CPU"):
            reversed_rows(flaw)
        new_process()


def test_verdicts_are_kept_on_disk_until_the_faults_are_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    sound, broken = (verdicts.Verdict("task", "card", fault) for fault in (None, "is wrong"))
    verdicts.remember("a", sound)
    verdicts.remember("b", broken)
    assert [*map(verdicts.recall, "abc")] == [sound, broken, None]
    verdicts.forget_faults()
    assert [*map(verdicts.recall, "ab")] == [sound, None]


@pytest.mark.failing_kernel
def test_a_kernel_that_does_not_compile_is_named(new_process):
    def sorts(job, row, index, worker):
        row.sort()

    with pytest.raises(KernelError, match="the sorts kernel does not compile"):
        launch(sorts, (), torch.zeros(2, 2, device="cuda"))


def test_device_functions_give_the_bits_that_they_do_on_the_cpu():
    @device_function
    def scalars(job, row, index, worker):
        row[0] = times(row[0], row[0]) - row[1]  # not zero if they are fused
        row[1] = float_of(bits_of(row[1]) + times(index + 1, 2))
        row[2] = times(row[2], len(job[0])) if job[0].shape[1] else f32(0)

    rows = torch.tensor([[1 + 2**-12, 1 + 2**-11, 0.5]], device="cuda")
    launch(scalars, (rows.new_zeros(3, 2),), rows, serial=True)
    assert rows.tolist() == [[0, 1 + 2**-11 + 2**-22, 1.5]]


@simulated
def test_large_rows_leave_room_for_fewer_warps():
    def resident(size):
        rows = torch.zeros(1, size, dtype=torch.int32, device="cuda")
        return capacity(reverse, Reversal(rows.clone(), SOUND), rows, hot_rows=True)

    assert resident(12_000) == 4 < resident(40)


@simulated
@pytest.mark.failing_kernel
@pytest.mark.parametrize(
    ("flaw", "report"),
    [
        (NO_SYNC, "a race: a (read|write)"),
        (OVERRUN, "out of bounds"),
        (SHARED_SCRATCH, "a race with another block"),
        (HALF_VOTE, "lanes 0 and 16 wait apart"),
    ],
)
def test_the_simulator_refuses_a_flawed_launch_and_that_is_not_remembered(flaw, report):
    reversed_rows()
    with pytest.raises(KernelError, match=f"cannot be launched.*{report}"):
        reversed_rows(flaw, count=1 if flaw == OVERRUN else 2)
    assert reversed_rows()


@pytest.mark.parametrize(
    "mix",
    [
        lambda cpu, gpu: cpu + gpu,
        lambda cpu, gpu: torch.cat([gpu[1:], cpu]),
        lambda cpu, gpu: cpu[gpu.long()],
        lambda cpu, gpu: cpu.sum().add_(gpu.sum()),
        lambda cpu, gpu: gpu.view(1, -1).numpy(),
        lambda cpu, gpu: gpu.uniform_(generator=torch.Generator()),
        lambda cpu, gpu: launch(reverse, Reversal(cpu[None], SOUND), gpu[None]),
    ],
)
def test_a_cpu_tensor_among_cuda_ones_is_refused(mix):
    with pytest.raises((RuntimeError, TypeError), match=r"device|cuda"):
        mix(torch.zeros(3), torch.zeros(3, device="cuda"))
