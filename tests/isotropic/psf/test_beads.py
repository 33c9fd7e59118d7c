import numpy as np
import pytest
from scipy import ndimage

from resmatch_jax import UserError
from resmatch_jax.isotropic.psf.beads import read_psfs
from resmatch_jax.isotropic.stack.validation import open_validated_stack
from resmatch_jax.optics.kernels import measure_fwhm
from resmatch_jax.optics.pupil import Microscope, make_gaussian_psf, make_psf_with_fwhm
from tests.isotropic.fakes import EMPTY_STACK

BEAD_VOXEL = (0.15, 0.04, 0.04)


@pytest.fixture(scope="module")
def beads():
    """Three beads with FWHMs of 0.9 × 0.3 µm, of which the first is twice as bright."""
    points = np.zeros((44, 100, 100), np.float32)
    points[[18, 26, 22], [25, 75, 25], [25, 65, 78]] = 2, 1, 1
    blurred = ndimage.gaussian_filter(points, np.divide([0.9, 0.3, 0.3], BEAD_VOXEL) / 2.355)
    return np.random.default_rng(0).poisson(100 + 1600 * blurred / blurred.max()).astype(np.uint16)


@pytest.mark.parametrize("has_defects", [False, True])
def test_beads_are_centered_resampled_and_normalized(beads, has_defects):
    if has_defects:
        beads = np.pad(np.minimum(beads, 1150), [(0, 0), (0, 0), (0, 120)])
        beads[:, 90, 10] = 60_000
    (psf,) = read_psfs(beads, BEAD_VOXEL, EMPTY_STACK)
    assert psf.sum() == pytest.approx(1)
    np.testing.assert_allclose(ndimage.center_of_mass(psf), np.array(psf.shape) // 2, atol=0.15)
    np.testing.assert_allclose(measure_fwhm(psf), [9, 3], rtol=0.06)
    assert np.abs(psf - make_gaussian_psf([9, 3.07, 3.07], psf.shape)).sum() < 0.1


@pytest.mark.parametrize(
    "psf", [make_gaussian_psf([8, 0, 0], (25, 3, 5)), make_psf_with_fwhm(Microscope(), 8, 2.5)], ids=["axial", "hazy"]
)
def test_computed_psf_is_unchanged(psf):
    (actual,) = read_psfs(psf, (0.1, 0.1, 0.1), EMPTY_STACK)
    padding = (np.subtract(psf.shape, actual.shape) // 2)[:, None]
    assert np.abs(np.pad(actual, padding) - psf).sum() < 0.02


def test_unusable_bead_stacks_are_rejected(beads):
    noise = np.random.default_rng(0).poisson(100, (20, 40, 40))
    for stack, voxel, message in [
        (noise, BEAD_VOXEL, "no bead"),
        (np.minimum(beads, 400), BEAD_VOXEL, "Every bead .* is saturated"),
        (noise, None, "--psf-voxel"),
        (noise, (0.1, 0.1, 0.2), "square.*--psf-voxel"),
        (noise[0], BEAD_VOXEL, "3D ZYX image"),
    ]:
        with pytest.raises(UserError, match=message):
            read_psfs(stack, voxel, EMPTY_STACK)


def test_real_beads_have_plausible_fwhms(real_data_directory):
    path = real_data_directory / "stacks" / "beads.tif"
    stack = open_validated_stack(path, None, None)
    axial, lateral = np.array(measure_fwhm(read_psfs(path, None, stack)[0])) * stack.pixel_size
    assert 0.05 < lateral < 0.3 and 2 < axial / lateral < 6
