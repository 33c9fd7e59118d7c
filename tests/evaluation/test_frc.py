import numpy as np
import pytest
from scipy.signal.windows import tukey

from resmatch_jax.evaluation.frc import compute_frc_resolution, compute_ring_correlation
from tests.evaluation.fakes import create_plane_pair


@pytest.mark.parametrize("shape", [(64, 64), (75, 2001)])
def test_ring_correlation_matches_the_definition_on_the_full_spectrum(shape):
    taper = np.outer(*(tukey(size, 0.25) for size in shape))
    planes = create_plane_pair(0, shape)
    a, b = (np.fft.fft2((plane - plane.mean(dtype=float)) * taper) for plane in planes)
    radius = np.rint(shape[0] * np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1])))
    rings = [radius == index for index in range(1, shape[0] // 2 + 1)]
    expected = [np.vdot(a[ring], b[ring]).real / np.linalg.norm(a[ring]) / np.linalg.norm(b[ring]) for ring in rings]
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(compute_ring_correlation(*planes)[1], expected, atol=1e-4)


def test_resolution_is_the_cutoff_of_the_correlated_band():
    truth, noise = np.random.default_rng(0).normal(size=(2, 256, 384))
    frequency = np.hypot(np.fft.fftfreq(256)[:, None], np.fft.fftfreq(384))
    prediction = np.fft.ifft2(np.where(frequency < 1 / 5, np.fft.fft2(truth), np.fft.fft2(noise))).real
    assert compute_frc_resolution(prediction, truth) == pytest.approx(5, rel=0.04)
    assert compute_frc_resolution(3 * truth + 1, truth) == 2
