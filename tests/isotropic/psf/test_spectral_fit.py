import pytest

from resmatch_jax.isotropic.psf.spectral_fit import compute_power_spectrum, fit_spectrum
from resmatch_jax.optics.pupil import Microscope, make_psf_with_fwhm
from tests.isotropic.fakes import simulate_noisy_stack


@pytest.mark.parametrize(("modality", "expected_fwhm"), [("confocal", 6.5), ("light_sheet", 14)])
def test_spectral_fit_recovers_axial_fwhm(modality, expected_fwhm):
    stack = simulate_noisy_stack(make_psf_with_fwhm(Microscope(modality, 0.8), expected_fwhm, 2.5))
    assert fit_spectrum(compute_power_spectrum([stack], 4)).axial_fwhm == pytest.approx(expected_fwhm, rel=0.15)
