import jax
import numpy as np
import pytest

from resmatch_jax import UserError, predict_blur_kernel
from resmatch_jax.isotropic.psf.sfe import SfeModel, choose_kernel_pitch, compute_section_kernel, fit_axial_fwhm
from resmatch_jax.isotropic.psf.spectral_fit import SpectralFit, make_family_psf
from resmatch_jax.networks.sfe_net import SFENet


def test_axial_fwhm_is_recovered_from_section_kernel():
    spectral_fit = SpectralFit("two_photon", 8.0, 2.5, 0, 100)
    kernel = compute_section_kernel(
        make_family_psf("two_photon", 11, 2.5), choose_kernel_pitch(spectral_fit.axial_fwhm)
    )
    assert fit_axial_fwhm(kernel, choose_kernel_pitch(spectral_fit.axial_fwhm), spectral_fit) == pytest.approx(
        11, rel=0.03
    )


def test_exported_kernel_prediction_is_invariant_to_gain_and_offset():
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(SFENet().init, jax.random.key(0), np.zeros((1, 8, 8), "f4"))
    params = jax.tree.map(lambda spec: rng.normal(0, 0.1, spec.shape).astype("f4"), shapes)
    model, patch = SfeModel(params, np.eye(4, dtype="f4").repeat(2, 0), np.eye(8, dtype="f4")), rng.random((4, 8), "f4")
    patches = np.stack([patch, 300 * patch + 100, patch[::-1]])
    exported = jax.export.export(jax.jit(jax.vmap(predict_blur_kernel, (None, 0))))(model, patches)
    kernel, rescaled, flipped = np.asarray(jax.export.deserialize(exported.serialize()).call(model, patches))
    assert kernel.sum() == pytest.approx(1) and not np.allclose(flipped, kernel, rtol=1e-3)
    np.testing.assert_allclose(rescaled, kernel, rtol=1e-3)
    with pytest.raises(UserError, match=r"shape \(4, 8\), got \(3, 4, 8\)"):
        predict_blur_kernel(model, patches)
