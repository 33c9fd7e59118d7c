import numpy as np
import pytest

from resmatch_jax.data.files import open_image, open_images
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.errors import UserError
from tests.data.fakes import STACK, build_multiscale, read_all_planes, write_ome_zarr, write_zarr_group


def test_reads_every_field_of_plate_with_well_name(tmp_path):
    for plane, field in zip(STACK, ["A/2/0", "A/10/0", "B/1/3"], strict=False):
        write_ome_zarr(tmp_path / "a.zarr" / field, plane, build_multiscale("yx", [65, 65], unit="nanometer"))
    write_zarr_group(tmp_path / "a.zarr", plate={})
    np.testing.assert_array_equal(read_all_planes(tmp_path / "a.zarr"), STACK[:3])
    images = open_images(tmp_path / "a.zarr")
    assert [image.metadata.name for image in images] == ["A2 0", "A10 0", "B1 3"]
    assert images[2].pixel_size == pytest.approx(0.065)
    np.testing.assert_array_equal(open_image(tmp_path / "a.zarr/B/1/3").read(), STACK[2])


def test_composes_transforms_and_reads_channels(tmp_path):
    multiscale = build_multiscale("tcyx", ["2500", None, -0.25, 0.25], [0, 0, 60, -20])
    multiscale["coordinateTransformations"] = [{"type": "scale", "scale": [1, 1, 2, 2]}]
    omero = {"channels": [{"label": "DAPI", "color": "#0000ff"}, {"label": "Cy5\0"}]}
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", STACK.reshape(3, 2, 40, 50), multiscale, omero=omero))
    channels = ChannelDisplay("DAPI", "0000FF"), ChannelDisplay("Cy5")
    assert image.metadata == ImageMetadata({"Y": 0.5, "X": 0.5}, {"Y": 120, "X": -40}, 2.5, channels)


def test_coordinates_without_unit_are_preserved_but_give_no_pixel_size(tmp_path):
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", STACK[0], build_multiscale("yx", [4, 4], [8, 0], None)))
    assert (image.pixel_size, image.metadata.get_spacing("X"), image.metadata.position) == (None, 4, {"Y": 8})


@pytest.mark.parametrize("output", ["physical", {"name": "physical"}])
def test_reads_coordinate_systems_of_version_0_6(tmp_path, output):
    multiscale = build_multiscale("zyx", [0.3, 0.1, 0.1], [0, 5, 0])
    other_system = {"name": "atlas", "axes": build_multiscale("zyx", [], unit="meter")["axes"]}
    multiscale["coordinateSystems"] = [other_system, {"name": "physical", "axes": multiscale.pop("axes")}]
    dataset = multiscale["datasets"][0]
    sequence = {"type": "sequence", "transformations": dataset["coordinateTransformations"], "output": output}
    dataset["coordinateTransformations"] = [sequence]
    image = open_image(write_ome_zarr(tmp_path / "a.zarr", STACK, multiscale, version="0.6"))
    assert (image.axes, image.metadata) == ("ZYX", ImageMetadata({"Z": 0.3, "Y": 0.1, "X": 0.1}, {"Y": 5}))


def test_rejects_unsupported_version(tmp_path):
    with pytest.raises(UserError, match=r"a\.zarr is OME-Zarr 1\.0, an unsupported version"):
        open_image(write_ome_zarr(tmp_path / "a.zarr", STACK, {}, version="1.0"))


@pytest.mark.parametrize("path", ["a.zarr/../a.zarr", "a.zarr/0/.."])
def test_path_may_contain_parent_references(tmp_path, path):
    write_ome_zarr(tmp_path / "a.zarr", STACK[0], build_multiscale("yx", [1, 1]))
    image = open_image(tmp_path / path)
    assert image.name == "a"
    np.testing.assert_array_equal(image.read(), STACK[0])
