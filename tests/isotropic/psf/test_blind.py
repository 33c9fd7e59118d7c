import numpy as np
import pytest

from resmatch_jax.isotropic.config import resolve_config
from resmatch_jax.isotropic.psf.blind import estimate_blind_psf
from resmatch_jax.optics.kernels import measure_fwhm
from resmatch_jax.optics.pupil import make_gaussian_psf
from tests.isotropic.fakes import DEFECTS, add_defect, sample_array, simulate_noisy_stack


def estimate_optics(stack):
    sample = sample_array(stack)
    estimate = estimate_blind_psf(sample, resolve_config(None, {"kernels": "gaussian"}), None, run_sfe=False)
    return sample.camera, measure_fwhm(estimate.psf)


@pytest.fixture(scope="module")
def clean_stack_and_optics():
    stack = simulate_noisy_stack(make_gaussian_psf([10, 2.5, 2.5]))
    return stack, estimate_optics(stack)


@pytest.mark.parametrize("defect", DEFECTS)
def test_defects_do_not_change_psf_or_noise_model(clean_stack_and_optics, defect):
    stack, (expected_camera, expected_fwhms) = clean_stack_and_optics
    camera, fwhms = estimate_optics(add_defect(stack, defect))
    np.testing.assert_allclose(fwhms, expected_fwhms, rtol=0.05)
    assert camera.offset == pytest.approx(expected_camera.offset, abs=0.5)
    assert camera.scale == pytest.approx(expected_camera.scale, rel=0.3)
    assert camera.read_noise * camera.scale == pytest.approx(2, rel=0.1)
