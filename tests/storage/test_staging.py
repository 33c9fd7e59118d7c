import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from resmatch_jax.errors import UserError
from resmatch_jax.storage.staging import stage_output


def test_concurrent_writers_leave_one_complete_directory(tmp_path):
    barrier = threading.Barrier(3)

    def write_directory(writer_index):
        barrier.wait()
        with stage_output(tmp_path / "a.zarr") as directory:
            directory.mkdir()
            for index in range(50):
                (directory / str(index)).write_text(str(writer_index))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_directory, range(3)))
    contents = [path.read_text() for path in (tmp_path / "a.zarr").iterdir()]
    assert (len(contents), len(set(contents)), len(list(tmp_path.iterdir()))) == (50, 1, 1)


def test_nested_writer_of_same_target_is_rejected(tmp_path):
    with stage_output(tmp_path / "a") as path:
        path.write_text("outer")
        with pytest.raises(UserError, match="already being written"), stage_output(tmp_path / "a"):
            pass
    assert (tmp_path / "a").read_text() == "outer"
