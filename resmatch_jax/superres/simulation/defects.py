"""Defects of real acquisitions. Training adds them so that they do not affect the result in other regions.

Images are standardized: the dark level is 0, and the standard deviation is near 1.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray


def _sample_log_uniform(key: PRNGKeyArray, low: float, high: float) -> Array:
    return low * (high / low) ** jax.random.uniform(key)


def add_aggregate(key: PRNGKeyArray, image: Float[Array, "h w"], probability: float) -> Float[Array, "h w"]:
    """With `probability`, add a disc with a soft edge and an intensity of 5 to 500 at a random position."""
    choice_key, center_key, radius_key, edge_key, intensity_key = jax.random.split(key, 5)
    center = jax.random.uniform(center_key, (2,)) * jnp.array(image.shape)
    distance = jnp.hypot(jnp.arange(image.shape[0])[:, None] - center[0], jnp.arange(image.shape[1]) - center[1])
    depth = (_sample_log_uniform(radius_key, 1.5, 20) - distance) / _sample_log_uniform(edge_key, 0.4, 3)
    intensity = jax.random.bernoulli(choice_key, probability) * _sample_log_uniform(intensity_key, 5, 500)
    return image + intensity * jax.scipy.special.ndtr(jnp.clip(depth, -8, 8))


def _sample_padding_coverage(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "h w"]:
    """Return the fraction of each pixel that one or two half-planes cover."""
    angle_key, offset_key, alignment_key = jax.random.split(key, 3)
    quarter_turns = jax.random.uniform(angle_key, (2, 1, 1), maxval=4)
    angles = jnp.pi / 2 * jnp.where(jax.random.bernoulli(alignment_key, 0.7), jnp.floor(quarter_turns), quarter_turns)
    rows, columns = (jnp.arange(size) - size / 2 for size in shape)
    offsets = jax.random.uniform(offset_key, (2,), minval=0.1, maxval=0.5) * jnp.array([1, 2]) * max(shape)
    depth = jnp.cos(angles) * rows[:, None] + jnp.sin(angles) * columns - offsets[:, None, None]
    return jnp.clip(depth, 0, 1).max(0)


def add_detector_defects(
    key: PRNGKeyArray, observed: Float[Array, "h w"], probability: float
) -> tuple[Float[Array, "h w"], Bool[Array, "h w"]]:
    """Add hot pixels, a noise-free bright object, saturation and padding, each with about `probability`.

    Returns:
        The new image, and a mask of the pixels whose target can still be estimated.
    """
    keys = jax.random.split(key, 8)
    has_hot_pixels, is_saturated, is_padded = jax.random.bernoulli(keys[0], probability * jnp.array([0.5, 0.5, 1.5]))
    hot_pixel_rank = jax.random.uniform(keys[1], observed.shape) / _sample_log_uniform(keys[2], 1e-4, 2e-3)
    observed += jnp.where(has_hot_pixels & (hot_pixel_rank < 1), 3 * 20 ** hot_pixel_rank.clip(0, 1), 0)

    pasted_object = add_aggregate(keys[3], jnp.zeros_like(observed), probability / 2)
    observed += pasted_object
    saturation_level = observed.max() * jax.random.uniform(keys[4], minval=0.4, maxval=0.9)
    saturated = is_saturated & (observed > saturation_level)
    observed = jnp.where(saturated, saturation_level, observed)

    coverage = is_padded * _sample_padding_coverage(keys[5], observed.shape)
    sign = jax.random.choice(keys[6], jnp.array([0, 0, -1, -1, -1, 1]))
    observed += coverage * (sign * _sample_log_uniform(keys[7], 0.3, 200) - observed)
    return observed, (pasted_object < 0.01) & ~saturated & (coverage == 0)
