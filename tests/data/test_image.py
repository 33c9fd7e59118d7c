import itertools

import numpy as np
import pytest

from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError

TCZYX = np.arange(2 * 3 * 4 * 5 * 6, dtype=np.uint16).reshape(2, 3, 4, 5, 6)


def test_reads_in_canonical_order_for_any_stored_order():
    for order in itertools.permutations(range(5)):
        image = Image(TCZYX.transpose(order), "".join("TCZYX"[i] for i in order))
        window = image.read(C=1, Z=slice(1, 3), X=slice(2, 99))
        np.testing.assert_array_equal(window, TCZYX[:, 1, 1:3, :, 2:].astype(np.float32), strict=True)
        assert image.planes()[:2] == [{"T": 0, "C": 0, "Z": 0}, {"T": 0, "C": 0, "Z": 1}]
        assert image.plane_shape == (5, 6)


def test_absent_axis_has_length_one():
    image = Image(TCZYX[0, 0, 0], "YX")
    assert (image.planes(), image.get_size("C"), image.read(C=0).shape) == ([{}], 1, (5, 6))
    with pytest.raises(IndexError):
        image.read(C=1)


def test_read_returns_copy():
    source = np.zeros((4, 4), np.float32)
    Image(source, "YX").read()[:] = 1
    assert not source.any()


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_non_finite_pixel_error_names_file_and_plane(value):
    pixels = np.zeros((2, 4, 4))
    pixels[1, 2, 2] = value
    with pytest.raises(UserError, match=r"cell\.tif has NaN or infinite pixels at Z=1"):
        Image(pixels, "ZYX", source="cell.tif").read(Z=1)


def test_pixels_must_be_square():
    assert Image(np.zeros((2, 2)), "YX", {"Y": 0.0651, "X": 0.065}).pixel_size == 0.065
    assert Image(np.zeros((2, 2)), "YX").pixel_size is None
    with pytest.raises(UserError, match="not square"):
        _ = Image(np.zeros((2, 2)), "YX", {"Y": 0.1, "X": 0.065}).pixel_size


@pytest.mark.parametrize(
    ("pixels", "axes", "message"),
    [
        (np.zeros((2, 2)), "ZYX", "one letter for each"),
        (np.zeros((2, 2)), "ZX", "not valid axes"),
        (np.zeros((2, 2, 2)), "YYX", "not valid axes"),
        (np.zeros((0, 2)), "YX", "no pixels"),
        (np.zeros((2, 2), complex), "YX", "complex"),
        (np.broadcast_to(0, (40_000, 40_000)), "YX", "beyond the limits"),
    ],
)
def test_rejects_invalid_image(pixels, axes, message):
    with pytest.raises(UserError, match=message):
        Image(pixels, axes)
