import numpy as np
import pytest
import tifffile

from resmatch_jax.data import tiff_writer
from resmatch_jax.data.files import open_image
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.data.writers import write_image
from tests.data.fakes import METADATA


def open_without_record(path):
    """Open a result by its standard metadata, as a viewer does."""
    with tifffile.TiffFile(path, mode="r+") as tif:
        tif.pages.first.tags["Software"].overwrite("")
    return open_image(path)


def test_imagej_description_has_axes_scale_and_labels(tmp_path):
    write_image(tmp_path / "a.tif", np.zeros((4, 3, 2, 5, 7)), "TZCYX", metadata=METADATA)
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        expected = {"frames": 4, "slices": 3, "channels": 2, "spacing": 0.25, "unit": "um", "finterval": 2.5}
        expected |= {"xorigin": 320, "yorigin": -960, "zorigin": -4, "vunit": "photons", "Labels": ["DAPI", "α<5"] * 12}
        assert {key: tif.imagej_metadata[key] for key in expected} == expected
        assert [lut[:, -1].tolist() for lut in tif.imagej_metadata["LUTs"]] == [[0, 0, 255], [255, 0, 255]]
        assert tif.pages.first.resolution == (8, 8)


def test_samples_are_frames_without_interval(tmp_path):
    write_image(tmp_path / "a.tif", np.zeros((4, 2, 5, 7)), "SCYX", metadata=METADATA)
    image = open_without_record(tmp_path / "a.tif")
    assert (image.axes, image.metadata.frame_interval, image.metadata.channels) == ("TCYX", None, METADATA.channels)


def test_single_channel_color_is_a_color_map(tmp_path):
    write_image(
        tmp_path / "a.tif", np.zeros((5, 7)), "YX", metadata=ImageMetadata(channels=(ChannelDisplay(color="00FF00"),))
    )
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        assert tif.pages.first.colormap[:, -1].tolist() == [0, 65535, 0]


@pytest.mark.parametrize(("zoom", "offset"), [(2, 0), (2, 0.5), (3, -1), (0.5, 0)])
def test_resampled_image_overlays_original_in_imagej_coordinates(tmp_path, zoom, offset):
    def get_imagej_center(metadata, column):
        write_image(tmp_path / "a.tif", np.zeros((5, 7)), "YX", metadata=metadata)
        with tifffile.TiffFile(tmp_path / "a.tif") as tif:
            return (column + 0.5 - tif.imagej_metadata.get("xorigin", 0)) / tif.pages.first.resolution[0]

    resampled = METADATA.resample_grid(dict.fromkeys("YX", zoom), {"X": offset})
    assert get_imagej_center(resampled, zoom * 4 + offset) == pytest.approx(get_imagej_center(METADATA, 4))


@pytest.mark.parametrize(("axes", "max_classic_bytes"), [("TCZYX", 2**32), ("TZCYX", 100)])
def test_other_orders_and_large_files_are_ome_bigtiff(tmp_path, monkeypatch, axes, max_classic_bytes):
    monkeypatch.setattr(tiff_writer, "MAX_CLASSIC_TIFF_BYTES", max_classic_bytes)
    write_image(tmp_path / "a.tif", np.zeros((3, 2, 2, 5, 7)), axes, metadata=METADATA)
    with tifffile.TiffFile(tmp_path / "a.tif") as tif:
        assert tif.is_bigtiff and tif.is_ome
    image = open_without_record(tmp_path / "a.tif")
    assert (image.axes, vars(image.metadata)) == (axes, vars(METADATA) | {"intensity_unit": None})
