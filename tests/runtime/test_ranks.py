import json
import subprocess
import sys

import pytest
import torch

from tests.torchrun import torchrun
from torchopt.runtime.ranks import Ranks, join_ranks

JOB = """
import json, os, signal, sys, time
from pathlib import Path

import torch

from torchopt.runtime.errors import InputError
from torchopt.runtime.ranks import RankLostError, join_ranks, under_torchrun

def refuse():
    raise InputError("no")

folder, restarted = Path(sys.argv[1]), os.environ["TORCHELASTIC_RESTART_COUNT"] == "1"
seen = {"alone": [join_ranks(False, "cpu").size, torch.distributed.is_initialized()]}
if restarted and os.environ["RANK"] == "1":
    time.sleep(0.5)  # long enough for rank 0 to find the addresses of the first attempt
ranks = join_ranks(True, sys.argv[2])
if not restarted:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ranks.all_gather(None)
    if ranks.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        ranks.all_gather(None)
    except RankLostError as error:
        (folder / "lost").write_text(str(error))
        sys.exit(1)

rows = torch.arange(4 * ranks.rank, dtype=torch.int16, device=ranks.device).reshape(-1, 2)
flags = torch.full([1 + ranks.rank], ranks.leads, device=ranks.device)
mine = torch.tensor(ranks.share(5), device=ranks.device)
seen |= {
    "torchrun": under_torchrun(),
    "broadcast": ranks.broadcast(10 + ranks.rank),
    "gathered": ranks.all_gather(ranks.rank),
    "rows": ranks.concatenate(rows).tolist(),
    "flags": ranks.concatenate(flags).tolist(),
    "taken": ranks.take(torch.tensor([4, 0, 1, 3, 1]), 10 * mine)[0].tolist(),
    "leader": join_ranks(True, "cpu").on_leader(lambda: ranks.rank),
    "devices": ranks.all_gather(str(ranks.device)),
}
try:
    ranks.on_leader(refuse)
except InputError as error:
    seen["refusal"] = str(error)
(folder / f"{ranks.rank}.json").write_text(json.dumps(seen))
"""


@pytest.mark.real_gpu("it has no NCCL")
def test_a_dead_rank_is_an_error_and_the_restarted_job_communicates(tmp_path, device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("NCCL needs a GPU for each rank")
    (tmp_path / "job.py").write_text(JOB)
    job = torchrun(tmp_path / "job.py", tmp_path, device, restarts=1)

    assert job.returncode == 0, job.stderr
    assert "rank 0 of 2 lost touch" in (tmp_path / "lost").read_text()
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "alone": [1, False],
            "torchrun": True,
            "broadcast": 10,
            "gathered": [0, 1],
            "rows": [[0, 1], [2, 3]],
            "flags": [True, False, False],
            "taken": [[40, 0], [10, 30, 10]][rank],
            "leader": 0,
            "devices": ["cpu", "cpu"] if device == "cpu" else ["cuda:0", "cuda:1"],
            "refusal": "no",
        }


def test_a_rank_makes_the_card_of_its_local_rank_current(monkeypatch):
    current = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr("torchopt.runtime.devices.resolve_device", torch.device)
    monkeypatch.setattr("torchopt.runtime.ranks._own_group", lambda world, kind: None)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    for name, value in ("is_initialized", True), ("get_rank", 3), ("get_world_size", 4):
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    assert [join_ranks(True, "cuda").device] == current == [torch.device("cuda:3")]


def test_outside_a_job_a_rank_is_alone():
    ranks = join_ranks(True, "cpu")
    assert (ranks.size, ranks.leads, ranks.all_gather("a")) == (1, True, ["a"])
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize("total", [0, 2, 7, 64])
def test_shares_cover_the_range_evenly(total):
    shares = [Ranks(torch.device("cpu"), rank, 3).share(total) for rank in range(3)]
    assert [item for share in shares for item in share] == list(range(total))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_swaps_within_ladders_send_only_the_rows_that_change_rank(monkeypatch):
    sent = []

    def concatenate(ranks, rows):
        sent.append(rows.tolist())
        return torch.tensor([3, 4])

    monkeypatch.setattr(Ranks, "concatenate", concatenate)
    first, mine = Ranks(torch.device("cpu"), 0, 2), torch.arange(4)
    assert first.take(torch.tensor([1, 0, 3, 2, 5, 4, 7, 6]), mine)[0].tolist() == [1, 0, 3, 2]
    assert first.take(torch.tensor([0, 2, 1, 4, 3, 6, 5, 7]), mine)[0].tolist() == [0, 2, 1, 4]
    assert sent == [[3]]


def test_asking_for_torchrun_does_not_import_torch():
    code = "import sys; from torchopt.runtime.ranks import under_torchrun as under; "
    code += "print(under(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"
