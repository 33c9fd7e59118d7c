import numpy as np
from scipy import ndimage

from resmatch_jax.optics.phantoms import ObjectDensities, generate_phantom_3d


def test_phantom_is_statistically_isotropic():
    volume = generate_phantom_3d(np.random.default_rng(0), (64, 64, 64), ObjectDensities(300, 60, 300, 20))
    energies = [np.mean(np.diff(ndimage.gaussian_filter(volume, 1), axis=axis) ** 2) for axis in range(3)]
    assert volume.min() >= 0 < min(energies)
    assert max(energies) / min(energies) < 1.15
