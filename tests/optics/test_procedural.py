import numpy as np

from resmatch_jax.optics.procedural import draw_specimen


def test_specimens_are_reproducible_and_range_from_sparse_to_dense():
    specimens = np.stack([draw_specimen(np.random.default_rng(seed), 96) for seed in range(100)])
    assert np.isfinite(specimens).all() and specimens.min() >= 0 and specimens.std((1, 2)).min() > 0
    covered_fractions = (specimens > 0.05 * specimens.max((1, 2), keepdims=True)).mean((1, 2))
    assert covered_fractions.min() < 0.01 and covered_fractions.max() > 0.99
    np.testing.assert_array_equal(draw_specimen(np.random.default_rng(7), 96), specimens[7])
