import jax
import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax.networks import multiscale

NOISE = np.random.default_rng(0).normal(size=(1, 256, 256)).astype("f4")


def test_binomial_filter_equals_scipy_and_conserves_the_sum():
    smoothed = multiscale.smooth_binomial(NOISE, None)
    expected = ndimage.convolve(NOISE[0], np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")
    np.testing.assert_allclose(smoothed[0], expected, atol=1e-6)
    assert np.allclose(multiscale.smooth_repeatedly(NOISE, [1, 8], None).sum((1, 2, 3)), NOISE.sum(), atol=1e-2)


def test_laplacian_pyramid_is_invertible_and_has_the_computed_noise_gains():
    bands = jax.jit(lambda x: multiscale.build_laplacian_pyramid(x, 4, None))(NOISE)
    np.testing.assert_allclose(multiscale.collapse_laplacian_pyramid(bands, None), NOISE, atol=1e-5)
    np.testing.assert_allclose([band.std() for band in bands], multiscale.compute_white_noise_band_stds(4), rtol=0.06)


@pytest.mark.parametrize(("factor", "centered"), [(2, True), (3, True), (2, False)])
def test_linear_upsampling_equals_scipy(factor, centered):
    image = NOISE[:, :8, :12]
    positions = (np.indices((8 * factor, 12 * factor)) - centered * (factor - 1) / 2) / factor
    expected = ndimage.map_coordinates(image[0], positions, order=1, mode="nearest")
    np.testing.assert_allclose(multiscale.upsample_linear(image, factor, None, centered)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("factor", "origin"), [(2, 1), (3, 2), (3, 4)])
def test_cubic_upsampling_reproduces_a_parabola(factor, origin):
    def evaluate_parabola(rows, columns):
        return (rows - 3) ** 2 + rows * columns

    upsampled = multiscale.upsample_cubic(evaluate_parabola(*np.indices((12, 12), "f4"))[None], factor, origin, None)
    expected = evaluate_parabola(*(np.indices((12 * factor,) * 2) - origin) / factor)
    interior = np.s_[4 * factor : -3 * factor]
    np.testing.assert_allclose(upsampled[0, interior, interior], expected[interior, interior], atol=1e-4)


def test_pixels_outside_the_valid_mask_have_no_effect():
    valid_mask = np.zeros((1, 64, 64, 1), bool)
    valid_mask[:, :32, :48] = True

    @jax.jit
    def filter_image(x, mask):
        bands = multiscale.build_laplacian_pyramid(multiscale.smooth_repeatedly(x, [1, 4], mask)[1], 3, mask)
        return multiscale.collapse_laplacian_pyramid([band * gain for gain, band in enumerate(bands)], mask)

    masked = filter_image(NOISE[:, :64, :64], valid_mask)[:, :32, :48]
    np.testing.assert_allclose(masked, filter_image(NOISE[:, :32, :48], None), atol=1e-5)


def test_local_std_is_that_of_the_surrounding_noise():
    stds = np.where(np.arange(256) < 128, 1, 20)
    noise = 100 + stds * np.random.default_rng(0).standard_normal((1, 96, 256), np.float32)
    local_std = multiscale.compute_local_std(noise, (1, 2, 4, 8), None)[0]
    np.testing.assert_allclose([local_std[:, :96].mean(), local_std[:, 160:].mean()], [1, 20], rtol=0.03)
