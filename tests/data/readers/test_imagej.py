import numpy as np
import pytest
import tifffile

from resmatch_jax.data.files import open_image
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from tests.data.fakes import STACK


def open_imagej(directory, pixels, **metadata):
    tifffile.imwrite(directory / "a.tif", pixels, imagej=True, resolution=(8, 8), metadata={"unit": "um"} | metadata)
    return open_image(directory / "a.tif")


def test_reads_origin_interval_and_channels(tmp_path):
    luts = [np.outer(color, range(256)).astype(np.uint8) for color in ([0, 0, 1], [1, 0, 1])]
    labels = {"Labels": ["DAPI", "Cy5"] * 3, "LUTs": luts}
    image = open_imagej(
        tmp_path, STACK.reshape(3, 2, 40, 50), axes="TCYX", finterval=2, tunit="min", xorigin=-16, **labels
    )
    channels = ChannelDisplay("DAPI", "0000FF"), ChannelDisplay("Cy5", "FF00FF")
    assert image.metadata == ImageMetadata({"Y": 0.125, "X": 0.125}, {"X": 2}, 120, channels)


def test_negative_spacing_gives_magnitude_and_plane_labels_give_no_channel_name(tmp_path):
    image = open_imagej(tmp_path, STACK, axes="ZYX", spacing=-0.3, Labels=list("abcdef"))
    assert image.metadata == ImageMetadata({"Z": 0.3, "Y": 0.125, "X": 0.125})


@pytest.mark.parametrize(
    ("calibration", "expected", "unit"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}, STACK[0] - 32768.0, None),
        ({"cf": 1, "c0": 1, "c1": 0.5, "c2": 2, "vunit": "photons"}, 1 + STACK[0] / 2 + 2.0 * STACK[0] ** 2, "photons"),
        ({"cf": 7, "c0": 1, "c1": 2, "vunit": "O.D."}, STACK[0], None),
    ],
)
def test_applies_polynomial_calibration_and_warns_of_others(tmp_path, caplog, calibration, expected, unit):
    image = open_imagej(tmp_path, STACK[0], **calibration)
    np.testing.assert_array_equal(image.read(), expected)
    assert (image.metadata.intensity_unit, "raw values are used" in caplog.text) == (unit, calibration["cf"] == 7)


def test_scifio_description_defines_axis_order_and_scales(tmp_path):
    description = (
        "SCIFIO=0.43.3\naxes=X,Y,Z,Channel\nlengths=50,40,3,2\nscales=80,80,0.25,1.0\nunits=nm,nm,micrometer,null\n"
        "images=6\nchannels=2\nslices=3\nframes=1\nhyperstack=true\nunit=nm\n"
    )
    tifffile.imwrite(tmp_path / "a.tif", STACK, description=description, metadata=None)
    image = open_image(tmp_path / "a.tif")
    assert (image.axes, image.voxel_size) == ("CZYX", pytest.approx({"Z": 0.25, "Y": 0.08, "X": 0.08}))
    np.testing.assert_array_equal(image.read(C=1), STACK[3:])


@pytest.mark.parametrize("pixels_per_unit", [1e4 / 0.08, 1 / 0.08])
def test_resolution_in_centimeters_overrides_description_if_plausible(tmp_path, pixels_per_unit):
    resolution = {"resolution": (pixels_per_unit,) * 2, "resolutionunit": "centimeter"}
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], description="ImageJ=1.54\nunit=um\n", metadata=None, **resolution)
    assert open_image(tmp_path / "a.tif").pixel_size == pytest.approx(0.08)
