import json
import struct

import numpy as np
import pytest
import tifffile

from resmatch_jax.data.files import open_image
from tests.data.fakes import STACK


def build_fluoview_tags():
    header = np.zeros((), tifffile.TIFF.MM_HEADER)
    for index, dimension in enumerate([("X", 50, 0, 0.08, "um"), ("Y", 40, 0, 0.08, "um"), ("Z", 6, 0, 250, "nm")]):
        header["Dimensions"][index] = dimension
    for index in range(3, 10):
        header["Dimensions"][index]["Size"] = 1
    return [(34361, "B", header.nbytes, header.tobytes(), True), (34362, "d", 8, [0] * 8, False)]


@pytest.mark.parametrize(
    ("options", "pixel_size"),
    [
        ({"imagej": True, "resolution": (1 / 0.065,) * 2, "metadata": {"unit": "micron"}}, 0.065),
        ({"imagej": True, "resolution": (1 / 65,) * 2, "metadata": {"unit": "nm"}}, 0.065),
        ({"resolution": (1e4 / 0.065,) * 2, "resolutionunit": "centimeter"}, 0.065),
        ({"ome": True, "metadata": {"PhysicalSizeX": 65, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.065}}, 0.065),
        ({"metadata": {"PhysicalSizeX": 0.065, "PhysicalSizeY": 0.065}}, 0.065),
        ({"imagej": True, "resolution": (0.01, 0.01), "metadata": {"unit": "um"}}, 100),
        ({"imagej": True, "metadata": {"unit": "pixel"}}, None),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        *(({"resolution": (dpi, dpi), "resolutionunit": "inch"}, None) for dpi in (1, 72, 96, 300, 600)),
    ],
)
def test_converts_pixel_size_to_micrometers(tmp_path, options, pixel_size):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], **options)
    assert open_image(tmp_path / "a.tif").pixel_size == (pixel_size and pytest.approx(pixel_size, rel=1e-4))


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        (34682, "[Scan]\nPixelWidth=8e-08\nPixelHeight=8e-08\n"),
        (34118, "AP_IMAGE_PIXEL_SIZE\nImage Pixel Size = 80 nm\n"),
        (51123, json.dumps({"PixelSizeUm": 0.08})),
    ],
    ids=["fei", "zeiss-sem", "micro-manager"],
)
def test_reads_pixel_size_from_vendor_tag(tmp_path, tag, text):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], metadata=None, extratags=[(tag, "s", 0, text, True)])
    assert open_image(tmp_path / "a.tif").pixel_size == pytest.approx(0.08)


def test_reads_fluoview_voxel_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, metadata=None, extratags=build_fluoview_tags())
    assert open_image(tmp_path / "a.tif").voxel_size == pytest.approx({"Z": 0.25, "Y": 0.08, "X": 0.08})


def test_reads_scanimage_voxel_size(tmp_path):
    settings = (
        b"SI.hChannels.channelSave = 1\nSI.hStackManager.framesPerSlice = 1\nSI.hStackManager.stackZStepSize = 2\n"
        b"SI.hRoiManager.imagingFovUm = [0 0;25 0;25 20;0 20]\n\0"
    )
    with tifffile.TiffWriter(tmp_path / "a.tif", bigtiff=True) as writer:
        # The settings lie between the TIFF header and the first page.
        writer.filehandle.seek(16)
        writer.filehandle.write(
            struct.pack("<IIII", 117637889, 3, len(settings), 0) + settings + bytes(len(settings) % 2)
        )
        for plane in STACK:
            writer.write(plane, software="SI.LINE_FORMAT_VERSION = 1", metadata=None, resolution=(72, 72))
    assert open_image(tmp_path / "a.tif").voxel_size == pytest.approx({"Z": 2, "Y": 0.5, "X": 0.5})
