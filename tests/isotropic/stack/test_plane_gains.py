import numpy as np

from resmatch_jax.isotropic.stack.plane_gains import estimate_plane_gains, find_slab_boundaries


def test_gains_remove_jumps_between_slabs():
    levels = 0.2 * 1.05 ** (np.arange(30) % 10)
    gains = estimate_plane_gains(levels)
    assert np.abs(np.diff(np.log(levels / gains.ravel()))).max() < 0.1
    assert find_slab_boundaries(gains) == [0, 10, 20, 30]


def test_smooth_layer_has_unit_gains():
    np.testing.assert_array_equal(estimate_plane_gains(0.03 + np.exp(-(((np.arange(30) - 14.3) / 2) ** 2))), 1)
    dim_layer = [0.008, 0.013, 0.015, 0.019, 0.023, 0.027, 0.026, 0.021, 0.018, 0.017, 0.014, 0.006]
    np.testing.assert_array_equal(estimate_plane_gains(dim_layer), 1)
