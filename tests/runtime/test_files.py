import os
import stat

from torchopt.runtime.files import atomic_path


def test_a_private_file_stays_private_even_as_a_draft(tmp_path):
    (path := tmp_path / "out.csv").touch(0o640)
    with atomic_path(path) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & 0o077
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o640)


def test_the_file_is_synced_and_then_its_folder(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "out.csv"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    with atomic_path(path) as scratch:
        scratch.write_text("new")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
