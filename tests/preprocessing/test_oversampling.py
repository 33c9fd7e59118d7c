import numpy as np
import pytest

from benchmarks import reference_imaging as reference
from resmatch_jax.data.image import Image
from resmatch_jax.optics.phantoms import generate_cell_phantom
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.preprocessing.oversampling import is_oversampled

SIZE = 384
SPECIMEN = generate_cell_phantom(SIZE, seed=0)
RADIUS = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE / 2))


def acquire_image(fwhm, photons, psf="Airy", background=0.0):
    transfer = reference.compute_transfer(SPECIMEN.shape, fwhm, psf)
    light = reference.apply_filter(photons * SPECIMEN / SPECIMEN.mean(), transfer) + background
    return np.random.default_rng(0).poisson(light.clip(0)).astype(np.float32)


def detect_oversampling(pixels):
    image = Image(pixels, "ZYX"[-pixels.ndim :])
    return is_oversampled(image, measure_channels(image), max_fwhm=12)


@pytest.mark.parametrize("psf", ["Airy", "Gaussian"])
@pytest.mark.parametrize("photons", [10, 300, 10_000])
def test_only_a_wider_psf_is_detected(psf, photons):
    detections = [detect_oversampling(acquire_image(fwhm, photons, psf)) for fwhm in (1.2, 4, 8, 20, 32)]
    assert detections == [False, False, False, True, True]


def test_smooth_object_vignetting_and_defocused_planes_are_not_detected():
    assert not detect_oversampling(acquire_image(3, 30, background=1e5 * np.exp(-((RADIUS / 15) ** 2))))
    assert not detect_oversampling(acquire_image(3, 0, background=3000 * np.exp(-((RADIUS / 200) ** 2))))
    assert not detect_oversampling(np.stack([acquire_image(fwhm, 100) for fwhm in (3, 24, 40)]))
    assert not detect_oversampling(np.full((SIZE, SIZE), 7, np.float32))
