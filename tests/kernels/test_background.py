import os
import time

import pytest

from torchopt.kernels import background
from torchopt.kernels.background import compiling_meanwhile


def test_the_work_is_done_in_another_process_by_the_end_of_the_block(tmp_path):
    with compiling_meanwhile(lambda: (tmp_path / "pid").write_text(str(os.getpid()))):
        pass
    assert int((tmp_path / "pid").read_text()) != os.getpid()


@pytest.mark.parametrize("work", [lambda: 1 / 0, lambda: time.sleep(3600)], ids=["fails", "hangs"])
def test_work_that_goes_wrong_leaves_no_process_and_no_message(work, monkeypatch, capfd):
    monkeypatch.setattr(background, "MOST_WAIT", 0.2)
    children, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: children.append(fork()) or children[-1])
    with compiling_meanwhile(work):
        pass
    with pytest.raises(ProcessLookupError):
        os.kill(children[0], 0)
    assert capfd.readouterr() == ("", "")
