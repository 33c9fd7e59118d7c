import numpy as np
import pytest

from resmatch_jax.data.channels import resolve_channel_indices, select_channels
from resmatch_jax.data.image import Image
from resmatch_jax.data.metadata import ChannelDisplay, ImageMetadata
from resmatch_jax.errors import UserError

CHANNELS = tuple(map(ChannelDisplay, ["DAPI", "GFP", "647"]))
IMAGE = Image(np.arange(120).reshape(2, 4, 5, 3), "ZYXC", source="a.tif", metadata=ImageMetadata(channels=CHANNELS))


@pytest.mark.parametrize(
    ("selection", "expected"), [(None, [0, 1, 2]), (1, [1]), ("gfp", [1]), (["647", "0", np.int64(2)], [2, 0])]
)
def test_selects_channels_by_index_or_name(selection, expected):
    selected = select_channels(IMAGE, resolve_channel_indices(IMAGE, selection))
    np.testing.assert_array_equal(selected.read(), IMAGE.read()[expected])
    assert selected.metadata.channels == tuple(CHANNELS[index] for index in expected)


@pytest.mark.parametrize("selection", [3, -1, "Cy5", []])
def test_unknown_channel_error_lists_available_channels(selection):
    with pytest.raises(UserError, match=r"a\.tif.*0 to 2, or names: DAPI, GFP, 647"):
        resolve_channel_indices(IMAGE, selection)
