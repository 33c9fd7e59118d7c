"""Files written by microscopes, compared with the values that Bio-Formats 6.7 reads."""

import shutil
import zlib

import numpy as np
import pytest

from resmatch_jax.data.files import find_images, open_image, open_images
from resmatch_jax.data.metadata import ChannelDisplay
from resmatch_jax.errors import UserError

LIBRARIES = {"czi": "czifile", "nd2": "nd2", "lif": "liffile"}
SHAPES = ("YXC", (72, 128, 3), (), "63551faa")
MITOTIC = ("ZYX", (6, 263, 263), (3, 0.0852, 0.0852), "efa264b6")
MULTIFILE = ("ZYX", (5, 24, 18), (), "59bc29ba")

# Each series' axes, shape, voxel size, and the CRC-32 of its pixels as float32 in TCZYX order. Bio-Formats flips MRC
# and DeltaVision planes vertically, so those were flipped back. BioSR's pixel size is the one that its authors state.
EXPECTED = {
    "compressed/shapes_deflate.tif": [SHAPES],
    "compressed/shapes_lzw.tif": [SHAPES],
    "compressed/shapes_zstd.tif": [SHAPES],
    "compressed/shapes_lzw_12bps.tif": [("YXC", (72, 128, 3), (), "c8aef9c0")],
    "compressed/shapes_lzw_tiled_planar.tif": [("CYX", (3, 72, 128), (), "63551faa")],
    "imagej/xy_rgb__cells.tif": [("YXC", (257, 280, 3), (), "70b5991a")],
    "imagej/xyz_8bit__mitotic_plate_calibrated.tif": [MITOTIC],
    "zarr/xyz_8bit__mitotic_plate_calibrated.ome.zarr": [MITOTIC],
    "mrc/biosr_ccp_gt.mrc": [("YX", (1004, 1004), (0.0313, 0.0313), "b0ade13b")],
    "mrc/biosr_mt_gt.mrc": [("YX", (1004, 1004), (0.0313, 0.0313), "830f1f9a")],
    "mrc/raw_sim_nine_frames.mrc": [("ZYX", (9, 256, 256), (0.16, 0.0626, 0.0626), "49e68666")],
    "ome/181003_multi_pos_time_course_1_MMStack.ome.tif": [
        ("TYX", (10, 256, 256), (5.2304, 5.2304), crc) for crc in ("d70a5274", "9606ba06")
    ],
    "ome/companion/multifile.companion.ome": [MULTIFILE],
    "ome/companion/multifile-Z3.ome.tiff": [MULTIFILE],
    "ome/master/multifile-Z1.ome.tiff": [MULTIFILE],
    "ome/master/multifile-Z3.ome.tiff": [MULTIFILE],
    "ome/multi-channel-z-series.ome.tif": [("CZYX", (3, 5, 167, 439), (), "e4aa4cd2")],
    "vendor/metaseries_imagexpress.tif": [("YX", (512, 512), (1.3668, 1.3668), "bec5a2a2")],
    "vendor/test.lsm": [("YX", (512, 512), (0.69189, 0.69189), "12928d55")],
    "vendor/toxo.dv": [("CZYX", (2, 17, 128, 128), (0.3, 0.13262, 0.13262), "68fd19db")],
    "vendor/xyz__multiple_images.czi": [
        ("ZYX", (2, 251, 251), (0.3, 0.19564, 0.19564), crc) for crc in ("9ed8cc51", "bc7edaa3")
    ],
    # Bio-Formats finds only this file's first frame, so the checksum is from nd2reader.
    "vendor/cluster.nd2": [("TZCYX", (3, 10, 2, 31, 38), (0.5, 0.16781, 0.16781), "44dddbab")],
    # Bio-Formats swaps Y and Z in the second series, an xzy scan, so they were swapped back.
    "vendor/testdata_2channel_xz.lif": [
        ("TCYX", (20, 2, 128, 128), (0.14028, 0.14028), "b92583e3"),
        ("YCZX", (23, 2, 128, 128), (0.14028, 0.22906, 0.14028), "2c67386b"),
        ("CYX", (2, 512, 512), (0.1027, 0.1027), "d8436b11"),
    ],
}


def get_sample_path(real_data_directory, name):
    if library := LIBRARIES.get(name.rpartition(".")[2]):
        pytest.importorskip(library)
    return real_data_directory / "formats" / name


@pytest.mark.parametrize("name", EXPECTED)
def test_pixels_axes_and_voxel_size(real_data_directory, name):
    for image, (axes, shape, voxel, crc) in zip(
        open_images(get_sample_path(real_data_directory, name)), EXPECTED[name], strict=True
    ):
        assert (image.axes, image.shape) == (axes, shape)
        assert list(image.voxel_size.values()) == pytest.approx(voxel, rel=1e-4)
        assert f"{zlib.crc32(image.read().tobytes()):08x}" == crc


@pytest.mark.parametrize("name", [name for name in EXPECTED if "multifile" not in name and "zarr" not in name])
def test_rejects_truncated_file(real_data_directory, tmp_path, name):
    path = get_sample_path(real_data_directory, name)
    (tmp_path / path.name).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=path.name):
        open_images(tmp_path / path.name)


@pytest.mark.parametrize("directory", ["companion", "master"])
def test_multi_file_set_is_listed_once(real_data_directory, directory):
    (path,) = find_images([real_data_directory / "formats/ome" / directory])
    assert open_image(path).shape == (5, 24, 18)


def test_renamed_ome_tiff_has_same_pixels(real_data_directory, tmp_path):
    original = real_data_directory / "formats/ome/181003_multi_pos_time_course_1_MMStack.ome.tif"
    renamed = shutil.copy(original, tmp_path / "cellule é.TIFF")
    np.testing.assert_array_equal(open_images(renamed)[1].read(), open_images(original)[1].read())


@pytest.mark.parametrize(
    ("name", "channel", "frame_interval", "x_position", "series_name"),
    [
        ("vendor/cluster.nd2", ("5-FAM/pH 9.0", "78E90F"), 10.65, -26057, None),
        ("vendor/testdata_2channel_xz.lif", ("FITC", "00FF00"), 0.53, 0, "xzt"),
        ("vendor/xyz__multiple_images.czi", ("ChA", "FFFFFF"), None, 0, None),
        ("vendor/test.lsm", ("ChS1", "FF0000"), None, 0, None),
        ("vendor/toxo.dv", ("525 nm", None), None, 0, None),
        ("vendor/metaseries_imagexpress.tif", ("FITC_05", None), None, 79813, "E07 : Site 1"),
        ("ome/181003_multi_pos_time_course_1_MMStack.ome.tif", ("Default", None), 5, -57495, "Pos0"),
    ],
)
def test_labels_interval_and_position(real_data_directory, name, channel, frame_interval, x_position, series_name):
    """The expected values are those in each file's header, and were not compared with Bio-Formats."""
    metadata = open_images(get_sample_path(real_data_directory, name))[0].metadata
    assert (metadata.channels[0], metadata.name) == (ChannelDisplay(*channel), series_name)
    actual = metadata.frame_interval or 0, metadata.position.get("X", 0)
    assert actual == pytest.approx((frame_interval or 0, x_position), rel=1e-3)
