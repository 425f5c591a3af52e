import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchopt.runtime import devices
from torchopt.runtime.devices import CPU
from torchopt.runtime.errors import InputError
from torchopt.studies import Model, Paths, Study, run_study
from torchopt.studies.simulate import chunks


@pytest.fixture
def free(monkeypatch):
    def set_to(size):
        for module in (chunks, devices):
            monkeypatch.setattr(module, "free_memory", lambda device: size)

    return set_to


def test_chunks_shrink_with_free_memory_and_a_refusal_gives_a_size_that_fits(free):
    study = Study(["two_step_ei"], 1000, 10, paths=Paths())
    roomy = chunks.chunk_size(study, CPU, 1, None)
    free(20_000_000)
    assert 1 < chunks.chunk_size(study, CPU, 1, None) < roomy
    with pytest.raises(InputError, match="a chunk of 500 replicates needs") as refusal:
        run_study(study, chunk_size=500)
    size = int(re.search(r"size of (\d+) would fit", str(refusal.value))[1])
    assert chunks.chunk_size(study, CPU, 1, size) == size
    free(100_000)
    with pytest.raises(InputError, match="use fewer points"):
        chunks.chunk_size(study, CPU, 1, None)


def test_results_too_large_to_hold_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="replicates would fit"):
        run_study(Study(["ei"], 10**9, 100, paths=Paths()), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_ranks_share_a_small_study_but_never_change_a_refitted_chunk():
    known = Study(["ei"], 64, 5, paths=Paths())
    refitted = Study(["ei"], 64, 5, paths=Paths(), model=Model(refit=True))
    assert chunks.chunk_size(known, CPU, 4, None) == 16
    assert chunks.chunk_size(refitted, CPU, 4, None) == chunks.chunk_size(refitted, CPU, 1, None)


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 20), st.randoms())
def test_missing_chunks_complete_any_earlier_ones(replicates, old_size, size, random):
    done = [c for c in chunks.missing_chunks(replicates, old_size, []) if random.random() < 0.5]
    missing = chunks.missing_chunks(replicates, size, done)
    assert sorted(index for chunk in done + missing for index in chunk) == list(range(replicates))
    assert all(chunk[0] // size == chunk[-1] // size for chunk in missing)
