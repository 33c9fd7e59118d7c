import pytest

from resmatch_jax.storage.locks import lock_path


def test_lock_file_that_is_unlinked_during_acquisition_is_recreated(tmp_path, monkeypatch):
    """The previous holder unlinks the file. A lock on the unlinked inode would not exclude the next job."""
    fcntl = pytest.importorskip("fcntl")
    flock, lock_file, unlink_count = fcntl.flock, tmp_path / ".a.lock", 0

    def unlink_once_and_flock(descriptor, operation):
        nonlocal unlink_count
        if not unlink_count and lock_file.exists():
            lock_file.unlink()
            unlink_count += 1
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", unlink_once_and_flock)
    with lock_path(tmp_path / "a"):
        assert unlink_count == 1 and lock_file.exists()
    assert not lock_file.exists()
