import numpy as np
import pytest

from resmatch_jax.optics import kernels
from resmatch_jax.optics.pupil import make_gaussian_psf, measure_profile_fwhm


def test_fwhm_is_independent_of_sampling():
    np.testing.assert_allclose(kernels.measure_fwhm(make_gaussian_psf([7, 1.3, 1.3])), [7, 1.3], rtol=1e-4)
    assert kernels.measure_fwhm(make_gaussian_psf([8, 0, 0])) == (pytest.approx(8), 0)


def test_residual_kernel_of_gaussian_subtracts_in_quadrature():
    residual_kernel = kernels.compute_residual_kernel(make_gaussian_psf([5, 3, 3], (25, 15, 15)))
    assert measure_profile_fwhm(residual_kernel.sum(axis=(1, 2))) == pytest.approx(4, rel=0.07)
    assert measure_profile_fwhm(residual_kernel.sum(axis=(0, 1))) < 2.2


def test_fitting_and_rescaling_preserve_gaussian_fwhm():
    section = make_gaussian_psf([9, 4], (41, 41))
    np.testing.assert_allclose(kernels.fit_gaussian_kernel(section), section, atol=0.03 * section.max())
    assert measure_profile_fwhm(kernels.rescale_kernel(section, 1.8, (21, 21))[:, 10]) == pytest.approx(5, rel=0.04)
