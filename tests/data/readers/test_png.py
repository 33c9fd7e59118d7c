import imagecodecs
import numpy as np
import pytest

from resmatch_jax.data.files import open_image
from tests.data.fakes import STACK


@pytest.mark.parametrize(("shape", "colors"), [((40, 50), []), ((40, 50, 3), ["FF0000", "00FF00", "0000FF"])])
def test_preserves_16_bits(tmp_path, shape, colors):
    pixels = np.resize(STACK, shape) * 601
    (tmp_path / "a.PNG").write_bytes(imagecodecs.png_encode(pixels))
    image = open_image(tmp_path / "a.PNG")
    assert (image.axes, image.pixel_size) == ("YXC"[: len(shape)], None)
    assert [channel.color for channel in image.metadata.channels] == colors
    np.testing.assert_array_equal(image.data[...], pixels, strict=True)
