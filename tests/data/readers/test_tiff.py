import os

import numpy as np
import pytest
import tifffile

from resmatch_jax.data.files import open_image, open_images
from resmatch_jax.errors import UserError
from tests.data.fakes import STACK, read_all_planes


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u2", {"byteorder": ">"}),
        ("f8", {"bigtiff": True}),
        ("i1", {"compression": "packbits"}),
        ("f2", {"compression": "zstd"}),
        ("i4", {"compression": "lzw", "predictor": True, "byteorder": ">"}),
        ("u2", {"compression": "zlib", "tile": (16, 16)}),
        ("u2", {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
        ("u8", {"metadata": None}),
        ("?", {}),
    ],
)
def test_decodes_every_encoding(tmp_path, dtype, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK.astype(dtype), **options)
    image = open_image(tmp_path / "a.tif")
    assert (image.axes, image.voxel_size) == ("ZYX", {})
    np.testing.assert_array_equal(image.read(Z=slice(2, 6), X=slice(7, 33)), STACK.astype(dtype)[2:, :, 7:33])


def test_appended_frames_are_one_stack(tmp_path):
    for plane in STACK:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(open_image(tmp_path / "a.tif").read(), STACK)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("dialect", [{}, {"metadata": None}, {"imagej": True}, {"ome": True}])
def test_rejects_truncated_file_on_open(tmp_path, dialect, compression):
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression=compression, **dialect)
    content = (tmp_path / "a.tif").read_bytes()
    for fraction in 0, 0.001, 0.1, 0.5, 0.85, *([0.999] if "ome" in dialect else []):
        (tmp_path / "a.tif").write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(UserError, match=r"a\.tif cannot be read"):
            open_images(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("size", [30_000, 2**31])
def test_rejects_plane_shape_that_exceeds_data(tmp_path, size, compression):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], compression=compression, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tif:
        for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
            tif.pages.first.tags[tag].overwrite(size)
    with pytest.raises(UserError, match=r"a\.tif"):
        open_image(tmp_path / "a.tif").read(Y=0)


@pytest.mark.parametrize("plane_count", [7, 1000, 10**9])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    "description",
    [
        "ImageJ=1.54\nimages=N\nslices=N\n",
        '{"shape": [N, 40, 50]}',
        '<OME><Image ID="0"><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="40" SizeZ="N" SizeC="1" '
        'SizeT="1"><TiffData/></Pixels></Image></OME>',
    ],
    ids=["imagej", "shaped", "ome"],
)
def test_rejects_plane_count_that_exceeds_data(tmp_path, description, compression, plane_count):
    description = description.replace("N", str(plane_count))
    tifffile.imwrite(tmp_path / "a.tif", STACK, description=description, compression=compression, metadata=None)
    with pytest.raises(UserError, match=r"a\.tif"):
        open_images(tmp_path / "a.tif")


def test_decoding_error_names_file(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], compression="zlib")
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-200] + bytes(200))
    with pytest.raises(UserError, match=r"a\.tif cannot be read"):
        read_all_planes(tmp_path / "a.tif")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts file descriptors")
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_images_keep_no_file_descriptor(tmp_path, compression):
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression=compression)
    initial_count = len(os.listdir("/dev/fd"))
    images = [open_image(tmp_path / "a.tif") for _ in range(20)]
    assert all(image.read().any() for image in images)
    assert len(os.listdir("/dev/fd")) <= initial_count
