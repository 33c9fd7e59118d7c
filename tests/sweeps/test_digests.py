import shutil
from pathlib import Path

import pytest

from resmatch_jax.storage.atomic import write_bytes
from resmatch_jax.storage.paths import as_path, copy_recursively
from resmatch_jax.sweeps.digests import hash_files


@pytest.mark.parametrize(
    ("existing", "written", "is_detected"),
    [
        ("a.tif", "a.tif", True),
        ("a.tif", "b.tif", True),
        ("train/day 1/a.tif", "train/day 1/a.tif", True),
        ("a.zarr/0/0.0", "a.zarr/0/0.0", True),
        ("a.zarr/0/0.0", "a.zarr/.zattrs", True),
        ("a.tif", "notes.txt", False),
        ("a.tif", "._a.tif", False),
        ("a.tif", "sweep/results.png", False),
    ],
)
def test_digest_covers_only_files_that_training_reads(existing, written, is_detected):
    write_bytes(f"cells/{existing}", b"old")
    before = hash_files([Path("cells")])
    write_bytes(f"cells/{written}", b"new")
    assert (hash_files([Path("cells")]) != before) == is_detected


def test_copies_on_disk_and_in_bucket_have_same_digest(bucket):
    write_bytes("cells/train/a.tif", b"pixels")
    copies = [shutil.copytree("cells", Path("copy"), copy_function=shutil.copy), as_path("gs://in-memory/cells")]
    copy_recursively(Path("cells"), copies[1])
    assert len({hash_files([path]) for path in [Path("cells"), *copies]} - {None}) == 1
    assert hash_files([copies[1]]) and hash_files([Path("missing")]) is None
