import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, special

from resmatch_jax.optics import formation


def test_blur_is_a_convolution():
    rng = np.random.default_rng(0)
    image, kernel = rng.random((12, 15, 9)), rng.random((3, 5, 3))
    blurred = formation.blur_image(image, formation.compute_kernel_transfer(kernel, image.shape))
    np.testing.assert_allclose(blurred, ndimage.convolve(image, kernel, mode="wrap"), atol=1e-4)


def test_the_pupil_gives_an_airy_disc_of_the_stated_width():
    psf = np.fft.irfft2(formation.compute_psf_transfer(formation.compute_radial_frequencies((256, 256)), fwhm=10.0))[
        0, :20
    ]
    x = np.pi * 1.029 * np.arange(1e-9, 20) / 10
    np.testing.assert_allclose(psf / psf[0], (2 * special.j1(x) / x) ** 2, atol=2e-3)
    assert psf[5] / psf[0] == pytest.approx(0.5, abs=2e-3)


@pytest.mark.parametrize(("ratio", "offset"), [(2, 1), (4.76, 0.5)])
def test_samples_are_at_the_documented_positions(ratio, offset):
    actual = formation.sample_along_axis(jnp.arange(40.0)[None], 1, ratio, 8, offset)
    np.testing.assert_allclose(actual[0], offset + ratio * np.arange(8), atol=1e-4)


def test_the_cameras_variance_is_photons_plus_read_noise():
    counts = formation.add_camera_noise(jax.random.key(0), jnp.array([0.0, 3, 200]) * jnp.ones((40_000, 1)), 2.0)
    np.testing.assert_allclose(counts.mean(0), [0, 3, 200], atol=0.2)
    np.testing.assert_allclose(counts.var(0), [4, 7, 204], rtol=0.03)
