import subprocess
import sys

import numpy as np
import pytest
import tifffile

from resmatch_jax.data.files import find_images, open_image, open_images, open_stack
from resmatch_jax.errors import UserError


def write_tiff(path, shape=(8, 9)):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.zeros(shape, np.uint16), imagej=True, resolution=(10, 10), metadata={"unit": "um"})
    return path


@pytest.mark.parametrize(
    ("shape", "axes"), [((8, 9), "YX"), ((5, 8, 9), "ZYX"), ((1, 8, 9), "ZYX"), ((6, 1, 8, 9), "ZCYX")]
)
def test_infers_unambiguous_axes(shape, axes):
    assert open_image(np.zeros(shape)).axes == axes


@pytest.mark.parametrize("shape", [(2, 8, 9), (4, 8, 9), (8, 9, 3), (5, 6, 8, 9)])
def test_ambiguous_axes_require_option(shape):
    with pytest.raises(UserError, match="--axes"):
        open_image(np.zeros(shape))


def test_three_planes_marked_as_color_by_tifffile_are_ambiguous(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((3, 8, 9), np.uint16), photometric="rgb", planarconfig="separate")
    with pytest.raises(UserError, match=r"a\.tif.*--axes"):
        open_image(tmp_path / "a.tif")
    assert open_image(tmp_path / "a.tif", axes="tyx").axes == "TYX"
    assert open_stack(tmp_path / "a.tif").axes == "ZYX"


def test_options_override_metadata(tmp_path):
    path = write_tiff(tmp_path / "a.tif", shape=(5, 8, 9))
    assert open_image(path).pixel_size == pytest.approx(0.1)
    assert open_image(path, pixel_size=0.065).voxel_size == {"Y": 0.065, "X": 0.065}
    assert open_image(open_image(path), axes="ZYX", voxel=(3, 2, 1)).voxel_size == {"Z": 3, "Y": 2, "X": 1}
    assert open_image(path, axes="TCZYX").read().shape == (1, 5, 1, 8, 9)


@pytest.mark.parametrize(
    "override",
    [{"pixel_size": 0}, {"pixel_size": np.nan}, {"voxel": (1, 1)}, {"voxel": (-1, 1, 1)}, {"axes": "ZYX"}],
)
def test_invalid_override_error_names_option(override):
    with pytest.raises(UserError, match="--" + next(iter(override)).replace("_", "-")):
        open_image(np.zeros((8, 9)), **override)


def test_series_have_distinct_names(tmp_path):
    with tifffile.TiffWriter(tmp_path / "Plate 1.OME.TIFF") as tif:
        tif.write(np.zeros((8, 9), np.uint8))
        tif.write(np.ones((5, 6), np.uint8))
    images = open_images(tmp_path / "Plate 1.OME.TIFF")
    assert [(image.name, image.read().sum()) for image in images] == [("Plate 1_s1", 0), ("Plate 1_s2", 30)]
    with pytest.raises(UserError, match=r"2 images \(YX \(8, 9\), YX \(5, 6\)\)"):
        open_image(tmp_path / "Plate 1.OME.TIFF")


def test_finds_only_images_in_natural_order(tmp_path):
    names = ["a1.TIF", "A2.tiff", "a10.tif", "é b.tif"]
    for name in [*names, "deeper/c.tif"]:
        write_tiff(tmp_path / name)
    for other_name in "._a1.TIF", "notes.txt", "Thumbs.db":
        (tmp_path / other_name).write_text("no image")
    (tmp_path / "ü.ome.zarr").mkdir()
    assert [path.name for path in find_images([tmp_path, tmp_path / "a10.tif"])] == [*names, "ü.ome.zarr"]
    assert tmp_path / "deeper/c.tif" in find_images([tmp_path], recursive=True)


def test_rejects_missing_or_unsupported_input(tmp_path):
    (tmp_path / "photo.jpg").touch()
    with pytest.raises(UserError, match=r"no images \(found: photo\.jpg\)"):
        find_images([tmp_path])
    with pytest.raises(UserError, match=r"gone\.tif does not exist"):
        find_images([tmp_path / "gone.tif"])
    with pytest.raises(UserError, match="Export it as TIFF"):
        open_image(tmp_path / "photo.jpg")


def test_plain_tiff_imports_no_slow_library(tmp_path):
    code = (
        "import sys; from resmatch_jax.data import files, writers; files.open_image(sys.argv[1]).read();"
        "print(*{'jax', 'tensorstore', 'etils', 'nd2', 'PIL', 'mrcfile'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code, write_tiff(tmp_path / "a.tif")]).strip()
