"""Poisson counts in one pass. `jax.random.poisson` loops until its last pixel is done, and takes 20 times as long."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

_SERIES_THRESHOLD = 6
_MAX_SUMMED_COUNT = 26  # below the threshold, a larger count has a probability under 1e-9


def sample_poisson(key: PRNGKeyArray, expected: Array) -> Array:
    """Return a Poisson count, as a float, for each element of `expected`."""
    return compute_poisson_quantile(jax.random.uniform(key, expected.shape, minval=2**-24), expected)


def compute_poisson_quantile(quantile: Array, expected: Array) -> Array:
    """Return the inverse of the distribution function, to within 2e-4 of `quantile`."""
    return jnp.where(
        expected < _SERIES_THRESHOLD, _invert_by_summation(quantile, expected), _invert_by_series(quantile, expected)
    )


def _invert_by_summation(quantile: Array, expected: Array) -> Array:
    probability, counts = jnp.exp(-expected), jnp.zeros_like(expected)
    for count in range(1, _MAX_SUMMED_COUNT + 1):
        quantile -= probability
        counts += (quantile > 0) & (probability > 1e-9)  # rounding may leave a remainder that the tail never reaches
        probability *= expected * (1 / count)
    return counts


def _invert_by_series(quantile: Array, expected: Array) -> Array:
    """Use the expansion about a normal deviate, from Giles 2016, ACM TOMS 42(1)."""
    w, root = jax.scipy.special.ndtri(quantile), jnp.sqrt(jnp.maximum(expected, _SERIES_THRESHOLD))
    skew = 1 / 3 + w**2 / 6 - (w / 36 + w**3 / 72) / root + (7 * w**2 / 810 + w**4 / 270 - 8 / 405) / root**2
    return jnp.maximum(jnp.floor(expected + root * w + skew), 0)
