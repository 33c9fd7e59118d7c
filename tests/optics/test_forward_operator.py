import numpy as np
import pytest
from scipy import signal

from resmatch_jax.optics.formation import sample_along_axis
from resmatch_jax.optics.forward_operator import build_forward_operator, compute_noiseless_stack, count_isotropic_planes
from resmatch_jax.optics.pupil import Microscope, make_psf_with_fwhm

RNG = np.random.default_rng(0)
ABERRATED_PSF = make_psf_with_fwhm(Microscope("two_photon", aberrations=(0.1, 0, 0.15, 0, 0.1)), 5, 2, (15, 9))


def test_operator_matches_sampled_convolution_and_its_adjoint():
    volume = np.pad(RNG.random((20, 14, 10), np.float32) ** 8, 1)
    operator = build_forward_operator(ABERRATED_PSF, 0.4 + 2.7 * np.arange(8), volume.shape)
    expected = sample_along_axis(signal.fftconvolve(volume, ABERRATED_PSF, "same"), 0, 2.7, 8, 0.4)
    np.testing.assert_allclose(compute_noiseless_stack(operator, volume), expected, atol=0.015 * expected.max())

    specimen, planes = RNG.random(operator.specimen_shape), RNG.random((8, *operator.valid_mask.shape))
    assert np.vdot(operator.forward(specimen), planes) == pytest.approx(
        np.vdot(specimen, operator.adjoint(planes)), 1e-4
    )


@pytest.mark.parametrize(("planes", "ratio", "expected"), [(32, 0.6 / 0.15, 125), (90, 4.76, 424), (11, 0.3 / 0.1, 31)])
def test_isotropic_plane_count(planes, ratio, expected):
    assert count_isotropic_planes(planes, ratio) == expected
