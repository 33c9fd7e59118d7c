import numpy as np
from scipy import ndimage

from resmatch_jax.isotropic.config import resolve_config
from resmatch_jax.isotropic.priors.implicit import ImplicitPrior
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.optics.pupil import make_gaussian_psf
from resmatch_jax.preprocessing.invalid_pixels import PixelClass
from tests.isotropic.fakes import LOW_NOISE_CAMERA


def test_implicit_prior_localizes_an_object_from_valid_voxels(tmp_path):
    z, y, x = np.ogrid[:22, :16, :16]
    truth = np.exp(-((z - 12.0) ** 2 + (y - 6.0) ** 2 + (x - 9.0) ** 2) / 12).astype(np.float32)
    psf = make_gaussian_psf([6, 0, 0])
    stack = ndimage.convolve(truth, psf, mode="constant")[::3]
    planes = Planes.from_spacing(stack.copy(), 3.0)
    planes.values[:, 13, 2], planes.classes[:, 13, 2] = 50, PixelClass.HOT
    config = resolve_config(None, {"field_steps": 150, "field_width": 16})
    fitted = ImplicitPrior(config, psf, 0.0, LOW_NOISE_CAMERA, 0).fit_volume(planes, tmp_path)
    np.testing.assert_allclose(ndimage.center_of_mass(fitted * (fitted > 0.2)), [12, 6, 9], atol=0.4)
    np.testing.assert_allclose(ndimage.convolve(fitted, psf, mode="constant")[::3], stack, atol=0.1)
    assert fitted.max() > 1.1 * stack.max()
