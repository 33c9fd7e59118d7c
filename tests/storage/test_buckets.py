"""gs:// paths, on an in-memory replacement for gcsfs."""

import io

import numpy as np
import pytest
import tifffile

from resmatch_jax.artifacts import model_directory
from resmatch_jax.artifacts.job_directory import acquire_run_directory
from resmatch_jax.artifacts.outputs import OutputGroup
from resmatch_jax.artifacts.provenance import sign_provenance
from resmatch_jax.data.files import find_images, open_image
from resmatch_jax.data.writers import read_provenance, write_image
from resmatch_jax.errors import UserError
from resmatch_jax.storage import locks
from resmatch_jax.storage.atomic import write_bytes
from resmatch_jax.storage.locks import DirectoryLockedError, lock_directory
from resmatch_jax.storage.paths import as_path

RUN = "gs://in-memory/run"


def test_run_directory_rejects_changed_settings(bucket):
    with acquire_run_directory(RUN, {"width": 1}):
        write_bytes(f"{RUN}/checkpoints/5/state", b"weights")
    with pytest.raises(UserError, match="width was 1 and is now 2"), acquire_run_directory(RUN, {"width": 2}):
        pass
    assert sorted(bucket.store) == ["/in-memory/run/checkpoints/5/state", "/in-memory/run/run.json"]


def test_active_lease_blocks_and_stale_lease_is_acquired(bucket, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.01)
    lease, sleep = f"{RUN}/.lock", locks.time.sleep

    def wait_for_renewal(seconds):
        initial_content = bucket.cat(lease)
        while bucket.cat(lease) in (initial_content, b""):
            sleep(0.01)

    with monkeypatch.context() as patch, lock_directory(RUN):
        patch.setattr(locks.time, "sleep", wait_for_renewal)
        with pytest.raises(DirectoryLockedError), lock_directory(RUN):
            pass
    bucket.pipe(lease, b"left by a killed job")
    with lock_directory(RUN):
        assert bucket.cat(lease) != b"left by a killed job"


def test_models_and_images_round_trip(bucket):
    pixels = np.arange(48, dtype=np.float32).reshape(6, 8)
    model_directory.save_model(RUN, "toy", {"width": 3}, {"layer": {"kernel": pixels}})
    metadata, params = model_directory.load_model(RUN, "toy", dict)
    assert metadata["width"] == 3
    np.testing.assert_array_equal(params["layer"]["kernel"], pixels)

    write_image("gs://in-memory/data/cell.tif", pixels, "YX")
    np.testing.assert_array_equal(tifffile.imread(io.BytesIO(bucket.cat("gs://in-memory/data/cell.tif"))), pixels)
    [path] = find_images("gs://in-memory/data")
    np.testing.assert_array_equal(open_image(path).read(), pixels)


def test_outputs_are_replaced_and_stale_ones_removed(bucket):
    directory = as_path("gs://in-memory/out")
    paths = [directory / "a.tif", directory / "a.zarr"]
    for seed, requested in enumerate([paths, paths, paths[:1]]):
        outputs, related = ({key: {"seed": seed} for key in items} for items in (requested, paths))
        with OutputGroup(directory / "a", outputs, related, overwrite=True).acquire_plan() as plan:
            for path in plan.pending:
                write_image(path, np.full((5, 7), seed), "YX", provenance=sign_provenance(outputs[path]))
        assert sorted(child.name for child in directory.iterdir()) == [path.name for path in requested]
        for path in find_images(directory):
            assert read_provenance(path)["seed"] == open_image(path).read().mean() == seed
