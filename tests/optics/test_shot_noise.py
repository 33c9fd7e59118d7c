import jax
import numpy as np
import pytest
from scipy import stats

from resmatch_jax.optics.shot_noise import compute_poisson_quantile, sample_poisson

QUANTILES = (np.arange(2**16, dtype=np.float32) + 0.5) / 2**16


@pytest.mark.parametrize("expected", [0, 1e-3, 0.5, 3, 5.999, 6, 10, 30, 1e3, 1e6])
def test_counts_have_scipys_distribution(expected):
    counts = np.asarray(jax.jit(compute_poisson_quantile)(QUANTILES, np.full_like(QUANTILES, expected)))
    assert (counts == np.round(counts)).all()
    values = np.unique(counts)
    cdf = np.searchsorted(np.sort(counts), values, "right") / len(counts)
    np.testing.assert_allclose(cdf, stats.poisson.cdf(values, expected), atol=2e-4)


def test_extreme_quantiles_match_scipy():
    expected = np.geomspace(1e-4, 1e6, 400, dtype=np.float32)
    for quantile in np.float32([2**-24, 1 - 2**-23]):
        np.testing.assert_allclose(
            compute_poisson_quantile(quantile, expected), stats.poisson.ppf(quantile, expected), 1e-5, 4
        )


def test_pixels_are_independent():
    counts = np.asarray(sample_poisson(jax.random.key(0), np.full((20_000, 4), [2, 2, 50, 50], np.float32)))
    np.testing.assert_allclose(np.corrcoef(counts.T), np.eye(4), atol=0.03)
