import numpy as np
from scipy import ndimage

from resmatch_jax.evaluation.axial_resolution import measure_feature_fwhm


def test_feature_fwhm_of_noisy_point_sources_equals_the_psf_fwhm():
    rng = np.random.default_rng(0)
    points = (rng.random((24, 128, 128)) < 0.002).astype(float)
    sections = ndimage.gaussian_filter(points, (0, 9 / 2.355, 3 / 2.355)) + rng.normal(0, 0.003, points.shape)
    np.testing.assert_allclose(measure_feature_fwhm(sections), [9, 3], rtol=0.1)
