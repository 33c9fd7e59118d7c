import errno
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

from resmatch_jax.data.arrays import RawArray
from resmatch_jax.data.files import open_image
from resmatch_jax.data.image import Image
from resmatch_jax.data.writers import ArrayWriter, create_image, read_provenance, validate_rounding_error, write_image
from resmatch_jax.errors import UserError
from tests.data.fakes import METADATA

LAYOUTS = {
    "YX": (5, 7),
    "SYX": (1, 5, 7),
    "ZCYX": (3, 2, 5, 7),
    "TCZYX": (1, 2, 4, 5, 7),
    "STZCYX": (2, 3, 4, 2, 5, 7),
    "SZTYX": (2, 3, 4, 5, 7),
    "SYXC": (2, 5, 7, 3),
    "YCZX": (5, 2, 3, 7),
    "XY": (7, 5),
}
both_formats = pytest.mark.parametrize("name", ["a.tif", "a.zarr"])


def create_ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@both_formats
@pytest.mark.parametrize("axes", LAYOUTS)
def test_tiles_in_any_order_round_trip(tmp_path, axes, name):
    source = Image(create_ramp(*LAYOUTS[axes]), axes)
    in_memory = ArrayWriter(source.shape, axes)
    with create_image(tmp_path / name, source.shape, axes, metadata=METADATA) as writer:
        for index in [{"X": slice(4, 8)}, *({**plane, "X": slice(0, 4)} for plane in reversed(source.planes()))]:
            writer.write(source.read(**index), **index)
            in_memory.write(source.read(**index), **index)
    result = open_image(tmp_path / name)
    assert (result.axes, result.metadata) == (axes, METADATA.restrict_to_axes(axes, source.shape))
    for pixels in result.data[...], in_memory.array, *([tifffile.imread(tmp_path / name)] if name == "a.tif" else []):
        np.testing.assert_array_equal(pixels, source.data, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("dtype", "expected", "clipped_fraction"),
    [("uint16", [0, 0, 2, 65535, 65535], 0.6), ("int32", [-3, 0, 2, 70000, 2**31 - 1], 0.2)],
)
def test_integers_round_and_clip(tmp_path, dtype, expected, clipped_fraction):
    values = np.float32([[-3, -0.4, 1.6, 70000, 1e10]])
    assert write_image(tmp_path / "a.tif", values, "YX", {}, dtype=dtype) == clipped_fraction
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), np.array([expected], dtype), strict=True)


def test_rejects_invalid_dtype_nan_and_block_shape(tmp_path):
    with pytest.raises(UserError, match="--dtype"):
        write_image(tmp_path / "a.tif", create_ramp(2, 2), "YX", dtype="uint12")
    with pytest.raises(UserError, match="NaN"):
        write_image(tmp_path / "a.tif", np.full((2, 2), np.nan), "YX", dtype="uint8")
    with pytest.raises(ValueError, match="block has shape"):
        ArrayWriter((2, 3), "YX").write(create_ramp(3, 2))


@both_formats
def test_provenance_round_trips(tmp_path, name):
    assert read_provenance(tmp_path / name) is None
    write_image(tmp_path / name, create_ramp(5, 7), "YX", provenance={"seed": np.int64(3), "model": Path("é\n<b>")})
    assert read_provenance(tmp_path / name) == {"seed": 3, "model": "é\n<b>"}


def test_truncated_or_foreign_file_has_no_provenance(tmp_path):
    write_image(tmp_path / "a.tif", create_ramp(50, 70), "YX", provenance={"seed": 3})
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-10])
    tifffile.imwrite(tmp_path / "b.tif", create_ramp(5, 7))
    assert (read_provenance(tmp_path / "a.tif"), read_provenance(tmp_path / "b.tif")) == (None, None)


@both_formats
def test_only_complete_write_replaces_file(tmp_path, name):
    write_image(tmp_path / name, create_ramp(5, 7), "YX")
    with pytest.raises(KeyboardInterrupt), create_image(tmp_path / name, (2, 2), "YX", {}):
        raise KeyboardInterrupt
    np.testing.assert_array_equal(open_image(tmp_path / name).read(), create_ramp(5, 7))
    partial_directory = tmp_path / f".{name}.partial"
    partial_directory.mkdir()
    (partial_directory / "pixels").touch()
    write_image(tmp_path / name, create_ramp(3, 3), "YX")
    np.testing.assert_array_equal(open_image(tmp_path / name).read(), create_ramp(3, 3))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_full_disk_error_names_cause_and_remedy(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RawArray, "write_box", raise_disk_full)
    with pytest.raises(UserError, match=r"a\.tif: cannot be written \(No space left.*Free some space"):
        write_image(tmp_path / "a.tif", create_ramp(5, 7), "YX")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(UserError, match=r"a\.tif: cannot be written \(it needs"):
        write_image(tmp_path / "a.tif", create_ramp(5, 7), "YX")
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_streaming_uses_bounded_memory(tmp_path):
    code = """
import re, sys, numpy as np
from resmatch_jax.data import files, writers
get_peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = get_peak()
with writers.create_image(sys.argv[1], (128, 512, 512), "ZYX") as writer:
    for z in range(128):
        writer.write(np.ones((512, 512), np.float32), Z=z)
image = files.open_image(sys.argv[1])
assert all(image.read(**plane).all() for plane in image.planes())
print((get_peak() - before) / 1024)
"""
    assert float(subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.tif"])) < 32  # of 128 MB


@pytest.mark.parametrize(("std", "input_dtype"), [(0.2, "f4"), (2, "f8"), (0.5, "u2")])
def test_integer_dtype_must_resolve_intensities(std, input_dtype):
    for dtype, accepted_std in (("float32", std), ("uint16", 0), ("uint16", 20 * std)):
        validate_rounding_error(dtype, accepted_std, np.dtype(input_dtype), "a.tif")
    with pytest.raises(UserError, match=r"a\.tif.*Use --dtype float32"):
        validate_rounding_error("uint16", std, np.dtype(input_dtype), "a.tif")
