import pytest

from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata


def get_center(metadata, axis, index):
    return metadata.position.get(axis, 0) + index * metadata.get_spacing(axis)


@pytest.mark.parametrize("voxel_size", [{}, {"Z": 0.3, "Y": 0.08, "X": 0.08}])
def test_resampled_grid_overlays_original(voxel_size):
    original = ImageMetadata(voxel_size, position={"Y": 120.0})
    zoom, offset = {"Z": 3.75, "Y": 2}, {"Y": 0.5, "X": -1}
    resampled = original.resample_grid(zoom, offset)
    for axis in "ZYX":
        index = zoom.get(axis, 1) * 7 + offset.get(axis, 0)
        assert get_center(resampled, axis, index) == pytest.approx(get_center(original, axis, 7))
    assert resampled.voxel_size.keys() == voxel_size.keys()


def test_overriding_unknown_voxel_size_converts_position_to_micrometers():
    metadata = ImageMetadata({"Y": 1.0}, position={"Y": 5.0, "X": 5.0}).override_voxel_size({"Y": 0.1, "X": 0.1})
    assert metadata.position == {"Y": 5.0, "X": 0.5}


def test_restriction_drops_entries_of_absent_axes():
    metadata = ImageMetadata({"Z": 1, "X": 2}, {"Z": 3}, 2.5, (ChannelDisplay("DAPI"), ChannelDisplay("Cy5")))
    assert metadata.restrict_to_axes("TCZYX", (1, 2, 3, 4, 5)) == metadata
    assert metadata.restrict_to_axes("YX", (4, 5)) == ImageMetadata({"X": 2})
