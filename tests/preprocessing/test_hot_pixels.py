import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax.preprocessing.invalid_pixels import PixelClass
from tests.preprocessing.fakes import measure_array, simulate_counts, simulate_disc


@pytest.mark.parametrize("value", [0, 4000, 65535])
def test_defective_pixels_are_interpolated_from_their_neighbors(value):
    clean = simulate_counts(offset=2000, extra_photons=100 * simulate_disc(30))
    image = clean.copy()
    image[[0, 20, 64, 100, 100, 127], [0, 90, 64, 10, 11, 50]] = value
    statistics, classes, filled = measure_array(image)
    np.testing.assert_array_equal(classes, PixelClass.HOT * (image != clean))
    assert abs(filled - clean).max() < 40
    assert statistics.hot_fraction == 6 / image.size
    assert statistics.std == pytest.approx(clean.std(), rel=0.01)


def test_hot_pixel_is_found_when_an_object_is_brighter():
    image = simulate_counts(extra_photons=20_000 * simulate_disc(3))
    image[20, 20] = 4000
    assert np.argwhere(measure_array(image)[1]).tolist() == [[20, 20]]


@pytest.mark.parametrize("excess", [200, 4000])
def test_stationary_hot_pixel_is_found_in_every_plane(excess):
    stack = simulate_counts((12, 64, 64))
    stack[:, 12, 40] += excess
    assert np.argwhere(measure_array(stack)[1]).tolist() == [[z, 12, 40] for z in range(12)]


def test_undersampled_spots_and_amplified_photons_are_valid():
    rng = np.random.default_rng(0)
    points = 2e5 * (rng.random((512, 512)) < 1e-4)
    undersampled = ndimage.gaussian_filter(points, 1.0).reshape(128, 4, 128, 4).sum((1, 3))
    amplified = rng.gamma(rng.poisson(0.02, (256, 256)), 60) + rng.normal(100, 5, (256, 256))
    for image in (simulate_counts(extra_photons=undersampled), amplified):
        assert not measure_array(image)[1].any()
