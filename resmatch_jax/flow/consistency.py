"""Consistency flow matching (Yang et al. 2024): a flow that is straight on each of a few segments of time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from resmatch_jax.flow.paths import broadcast_time, interpolate_linear_path


def compute_consistency_loss(
    compute_velocity: Callable[[Array, Array], Array],
    v_t: Array,
    t: Float[Array, " n"],
    x0: Array,
    x1: Array,
    *,
    segment_count: int,
    delta: float,
    velocity_weight: float,
    boundary: float,
    weights: Array | float = 1.0,
) -> Array:
    """Return ‖f_t - f_r‖² + α·‖v_t - v_r‖², where r = t + δ and f = x + (s - t)·v extends x to the segment's end s.

    Once r reaches s or `boundary`, f_r is the true x_s. That anchors every segment; the original anchors only the last.

    Args:
        compute_velocity: the velocity as a function of times (n,) and states (n, ...).
        v_t: `compute_velocity(t, x_t)`, which the caller also needs.
        t: the time of each example, in [0, 1).
        x0: the start of each path, of shape (n, ...).
        x1: the end of each path, of the same shape.
        segment_count: the number of equal time segments.
        delta: δ.
        velocity_weight: α.
        boundary: the time from which f_r is the true x_s.
        weights: the weight of each element, broadcast against `x0`.

    Returns:
        The mean over all elements.
    """
    s = jnp.minimum(jnp.floor(t * segment_count) + 1, segment_count) / segment_count
    r = jnp.minimum(t + delta, s)
    x_t, x_r, x_s = (interpolate_linear_path(time, x0, x1)[0] for time in (t, r, s))
    v_r = jax.lax.stop_gradient(compute_velocity(r, x_r))
    f_t = x_t + broadcast_time(s - t, x0) * v_t
    f_r = jnp.where(broadcast_time(r < boundary, x0), x_r + broadcast_time(s - r, x0) * v_r, x_s)
    has_velocity_term = broadcast_time((t < boundary) & (s - t > 1.01 * delta), x0)
    return jnp.mean(weights * ((f_t - f_r) ** 2 + velocity_weight * has_velocity_term * (v_t - v_r) ** 2))
