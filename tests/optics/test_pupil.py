import numpy as np
import pytest
from scipy import special

from resmatch_jax.optics import pupil
from resmatch_jax.optics.pupil import Microscope

# MicroFM's Table 1, from Wyant index 4.
WYANT_ORDERS = [(2, 2), (2, -2), (3, 1), (3, -1), (4, 0), (3, 3), (3, -3), (4, 2), (4, -2), (5, 1), (5, -1), (6, 0),
                (4, 4), (4, -4), (5, 3), (5, -3), (6, 2), (6, -2), (7, 1), (7, -1), (8, 0), (5, 5)]  # fmt: skip


def test_wyant_orders_match_microfm():
    assert [pupil.get_wyant_orders(index) for index in range(4, 26)] == WYANT_ORDERS


def test_zernike_modes_are_orthogonal_with_the_known_norms():
    nodes, weights = np.polynomial.legendre.leggauss(12)
    rho, theta = (nodes[:, None] + 1) / 2, np.arange(32) * 2 * np.pi / 32
    modes = np.stack([pupil.evaluate_zernike(index, rho, theta) for index in range(4, 26)])
    products = np.einsum("irt,jrt,r->ij", modes, modes, weights * rho[:, 0] / 32)
    np.testing.assert_allclose(products, np.diag([1 / (n + 1) / (2 if m else 1) for n, m in WYANT_ORDERS]), atol=1e-12)


def test_focal_plane_is_airy_pattern():
    profile = pupil.compute_volume_psf(Microscope(numerical_aperture=1.2, wavelength=0.5), 1.0, 0.02, 1, 41)[0, 20, 20:]
    v = 2 * np.pi * 1.2 / 0.5 * 0.02 * np.arange(1, 21)
    np.testing.assert_allclose(profile[1:] / profile[0], (2 * special.j1(v) / v) ** 2, atol=2e-3)


def test_low_aperture_axial_profile_is_squared_sinc():
    axis = pupil.compute_volume_psf(Microscope("widefield", 0.2, 0.5, 1.0), 2.0, 0.5, 31, 5)[:, 2, 2]
    depths = 2.0 * np.arange(-15, 16)
    np.testing.assert_allclose(axis / axis.max(), np.sinc(depths * (1 - np.sqrt(1 - 0.2**2)) / 0.5) ** 2, atol=5e-3)


def test_two_photon_and_closed_pinhole_psfs_are_squared_widefield():
    widefield, two_photon, confocal = (
        pupil.compute_volume_psf(Microscope(modality, pinhole=0.01), 0.2, 0.05, 11, 21)
        for modality in ("widefield", "two_photon", "confocal")
    )
    np.testing.assert_allclose(two_photon, widefield**2 / np.sum(widefield**2), atol=1e-12)
    np.testing.assert_allclose(confocal, two_photon, atol=1e-9)


def test_focal_plane_has_zernike_sign_symmetries():
    coefficients = np.array(pupil.sample_aberrations(np.random.default_rng(0)))
    is_odd = np.array([m % 2 for _, m in WYANT_ORDERS], bool)

    def compute_focal_plane(signs):
        return pupil.compute_volume_psf(Microscope(aberrations=tuple(signs * coefficients)), 1.0, 0.05, 1, 21)[0]

    np.testing.assert_allclose(compute_focal_plane(np.where(is_odd, 1, -1)), compute_focal_plane(1), atol=1e-12)
    np.testing.assert_allclose(
        compute_focal_plane(np.where(is_odd, -1, 1)), compute_focal_plane(1)[::-1, ::-1], atol=1e-12
    )
    assert np.abs(compute_focal_plane(1) - compute_focal_plane(1)[::-1, ::-1]).max() > 1e-3


@pytest.mark.parametrize("modality", ["widefield", "confocal", "two_photon", "light_sheet"])
def test_psf_has_requested_fwhms(modality):
    psf = pupil.make_psf_with_fwhm(Microscope(modality), 12, 4, (25, 25))
    assert pupil.measure_profile_fwhm(psf[:, 12, 12]) == pytest.approx(12, rel=0.03)
    assert pupil.measure_profile_fwhm(psf[12, 12]) == pytest.approx(4, rel=0.03)
