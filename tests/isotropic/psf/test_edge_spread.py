import numpy as np
from scipy import signal

from resmatch_jax.isotropic.psf.edge_spread import estimate_edge_spread_kernel
from resmatch_jax.optics.pupil import make_gaussian_psf, measure_profile_fwhm

RNG = np.random.default_rng(0)


def test_edge_spread_recovers_blur_of_solid_objects():
    objects = np.kron(RNG.random((8, 3, 3)) > 0.5, np.ones((40, 40)))
    kernel = estimate_edge_spread_kernel(signal.fftconvolve(objects, make_gaussian_psf([0, 9, 4]), "valid"), 25)
    np.testing.assert_allclose(
        [measure_profile_fwhm(kernel[:, 12]), measure_profile_fwhm(kernel[12])], [9, 4], rtol=0.12
    )
    assert estimate_edge_spread_kernel(np.zeros((4, 30, 30)), 25) is None
