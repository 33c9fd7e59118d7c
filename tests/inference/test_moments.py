import numpy as np

from resmatch_jax.inference.moments import RunningMoments


def test_streamed_moments_equal_numpys_on_a_large_pedestal():
    samples = (1e4 + np.random.default_rng(0).normal(size=(50, 4, 3))).astype("f4")
    moments = RunningMoments()
    for sample in samples:
        moments.add_sample(sample)
    np.testing.assert_allclose(moments.mean, samples.mean(0, dtype=float), rtol=1e-7)
    np.testing.assert_allclose(moments.std, samples.std(0, ddof=1, dtype=float), rtol=1e-3)
