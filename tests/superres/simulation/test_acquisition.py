import numpy as np
import pytest

import resmatch_jax

FLAT = np.full((256, 256), 100, "f4")


def simulate_noise(**settings):
    return resmatch_jax.simulate(FLAT, photons=100, read_noise=0, **settings) - 100


def test_psf_width_in_pixels_is_the_width_of_a_point_image():
    point = np.zeros((128, 128), "f4")
    point[64, 64] = 1
    for confocality in (0, 1):
        image = resmatch_jax.simulate(point, psf_fwhm_pixels=6, confocality=confocality, haze=0, photons=1e6)
        assert image[32, 35] / image[32, 32] == pytest.approx(0.5, abs=0.01)


def test_noise_blur_correlates_neighbors_as_a_binomial_filter():
    noise = simulate_noise(noise_blur=1)
    correlations = [np.mean(noise * np.roll(noise, 1, axis)) / noise.var() for axis in (0, 1)]
    assert max(correlations) == pytest.approx(2 / 3, abs=0.03)


def test_quantization_step_is_relative_to_the_noise():
    np.testing.assert_allclose(np.diff(np.unique(simulate_noise(quantization=1.5))), 15, atol=1e-2)


def test_clipped_fraction_refers_to_dark_pixels():
    target = FLAT * (np.arange(256) >= 200)
    image = resmatch_jax.simulate(target, clipped_fraction=0.3, haze=0, confocality=1)[:, 20:80]
    assert np.mean(image == image.min()) == pytest.approx(0.3, abs=0.02)
