import numpy as np
import pytest

from resmatch_jax.isotropic.stack.noise_model import estimate_camera
from resmatch_jax.isotropic.stack.planes import Planes


def test_camera_estimate_ignores_flat_planes():
    rng = np.random.default_rng(0)
    photons = 200 * np.clip(np.sin(np.arange(160) / 12), 0, None) * np.ones((12, 160, 1))
    stack = (500 + 3 * rng.poisson(photons) + rng.normal(0, 5, photons.shape)).astype(np.float32)
    stack[[0, -1]] = 0
    camera = estimate_camera([Planes.from_spacing(stack, 1)])
    assert camera.offset == pytest.approx(500, abs=1)
    np.testing.assert_allclose(np.array([camera.gain, camera.read_noise]) * camera.scale, [3, 5], rtol=0.1)
    assert camera.estimate_negative_offset(camera.normalize(stack))[0] * camera.scale == pytest.approx(-500, abs=5)
