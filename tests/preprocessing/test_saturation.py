import numpy as np
import pytest

from resmatch_jax.preprocessing.invalid_pixels import PixelClass
from tests.preprocessing.fakes import measure_array, simulate_counts, simulate_disc


@pytest.mark.parametrize(
    ("level", "disc_photons", "sigma"), [(4095, 2e4, 1.5), (4095, 4e5, 1), (255, 0, 1), (187.3, 0, 1)]
)
def test_clipped_pixels_are_saturated_and_keep_their_value(level, disc_photons, sigma):
    image = np.minimum(simulate_counts(extra_photons=disc_photons * simulate_disc(20, sigma)), np.float32(level))
    statistics, classes, filled = measure_array(image)
    is_clipped = image == image.max()
    np.testing.assert_array_equal(classes, PixelClass.SATURATED * is_clipped)
    np.testing.assert_array_equal(filled, image)
    assert statistics.saturated_fraction == is_clipped.mean()
    assert statistics.mean == pytest.approx(image[~is_clipped].mean())


def test_saturation_is_found_below_a_scale_bar():
    image = np.minimum(simulate_counts(), 220)
    image[110:114, 70:110] = 65535
    expected = PixelClass.SATURATED * (image == 220) + PixelClass.PADDING * (image == 65535)
    np.testing.assert_array_equal(measure_array(image)[1], expected)


def test_clip_level_may_differ_between_planes():
    clipped = np.minimum(simulate_counts(extra_photons=2e4 * simulate_disc(20)), 4095)
    classes = measure_array(np.stack([clipped, 1.1 * clipped]))[1]
    np.testing.assert_array_equal(classes, [PixelClass.SATURATED * (clipped == 4095)] * 2)


def test_repeated_pixels_and_frames_are_not_saturated():
    image = simulate_counts()
    for repeated in (image.repeat(2, 0).repeat(2, 1), np.stack([image] * 8)):
        assert not measure_array(repeated)[1].any()
